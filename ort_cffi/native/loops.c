/* The loops that loops.h declares and explains. They call the C API through the forwarders that
 * build_ffi.py generates, and use neither Python's C API nor numpy's. */
#include <string.h>

#define TRY(call) do { OrtStatus *failure = (call); if (failure) return failure; } while (0)

static void forward_log(void *state, OrtLoggingLevel level, const char *category, const char *id, const char *place, const char *text) {
  OrtLoggingFunction target = log_target;
  if (target) target(state, level, category, id, place, text);
}

static void leave_kernel(void *kernel) { (void)kernel; }

static void release_values(OrtValue **values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (values[i]) ReleaseValue(values[i]);
    values[i] = NULL;
  }
}

static void move_values(OrtValue **target, OrtValue **source, size_t count) {
  release_values(target, count);
  memcpy(target, source, count * sizeof *source);
  memset(source, 0, count * sizeof *source);
}

static OrtStatus *describe_tensor(OrtValue *tensor, TensorFacts *facts) {
  TRY(GetTensorElementTypeAndShapeDataReference(tensor, &facts->type, &facts->shape, &facts->rank));
  TRY(GetTensorMutableData(tensor, &facts->data));
  TRY(GetTensorMemoryInfo(tensor, &facts->memory));
  MemoryInfoGetDeviceType(facts->memory, &facts->device_type);
  return NULL;
}

/* Tensors on their way out. */

static void clear_buffer(OutputBuffer *buffer) {
  buffer->layout[0] = 1;
  buffer->used = 0;
  buffer->last_entry = NULL;
}

static void add_entry(OutputBuffer *buffer, int64_t start, const int64_t *shape, size_t rank) {
  int64_t *entry = buffer->layout + buffer->layout[0];
  buffer->last_entry = entry;
  buffer->layout[0] += ENTRY_DIMS + rank;
  entry[ENTRY_START] = entry[ENTRY_END] = start;
  entry[ENTRY_DIMS_END] = entry[ENTRY_NEXT] = buffer->layout[0];
  entry[ENTRY_COUNT] = 1;
  if (rank) memcpy(entry + ENTRY_DIMS, shape, rank * sizeof *shape);
}

/* Add a tensor of `size` bytes to the last entry's group, if it can join that. */
static bool join_group(OutputBuffer *buffer, const int64_t *shape, size_t rank, size_t size) {
  int64_t *entry = buffer->last_entry;
  int64_t *dims = entry + ENTRY_DIMS, *row_ends = buffer->layout + entry[ENTRY_DIMS_END];
  int64_t *end = buffer->layout + entry[ENTRY_NEXT];
  if (!rank || !size || entry[ENTRY_START] < 0) return false;
  if (buffer->used + size - entry[ENTRY_START] > buffer->max_group_size) return false;
  if (dims + rank != row_ends || memcmp(dims + 1, shape + 1, (rank - 1) * sizeof *shape)) return false;

  if (end == row_ends && shape[0] != dims[0]) {
    /* This is the first whose number of rows differs, so the earlier ones now need their ends. */
    for (int64_t i = 1; i <= entry[ENTRY_COUNT]; i++) *end++ = i * dims[0];
  }
  if (end > row_ends) {
    *end = end[-1] + shape[0];
    end++;
  }
  buffer->layout[0] = entry[ENTRY_NEXT] = end - buffer->layout;
  entry[ENTRY_COUNT]++;
  return true;
}

static OrtStatus *add_value(OutputBuffer *buffer, size_t i) {
  OrtValue *value = buffer->values[i];
  ONNXTensorElementDataType type = 0;
  const int64_t *shape = NULL;
  size_t rank = 0, size = SIZE_MAX;
  int present = 0;
  if (buffer->types[i]) TRY(HasValue(value, &present));
  if (present) TRY(GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  if (!present || type != buffer->types[i] || rank > buffer->max_rank) {
    add_entry(buffer, NOT_DESCRIBED, NULL, 0);
    return NULL;
  }

  TRY(GetTensorData(value, buffer->addresses + i));
  if (buffer->limits[i]) TRY(GetTensorSizeInBytes(value, &size));
  if (size >= buffer->limits[i] || buffer->used + size > buffer->capacity) {
    add_entry(buffer, NOT_COPIED, shape, rank);
    return NULL;
  }

  bool is_like_the_last = i > 0 && type == buffer->types[i - 1];
  if (!(is_like_the_last && join_group(buffer, shape, rank, size))) add_entry(buffer, buffer->used, shape, rank);
  if (size) memcpy(buffer->bytes + buffer->used, buffer->addresses[i], size);
  buffer->used += size;
  buffer->last_entry[ENTRY_END] = buffer->used;
  release_values(buffer->values + i, 1);
  return NULL;
}

static OrtStatus *fill_buffer(OutputBuffer *buffer) {
  clear_buffer(buffer);
  for (size_t i = 0; i < buffer->count; i++) TRY(add_value(buffer, i));
  return NULL;
}

static OrtStatus *fetch_bound(OrtIoBinding *binding, OutputBuffer *buffer) {
  OrtValue **values;
  size_t count;
  TRY(GetBoundOutputValues(binding, host_allocator, &values, &count));
  move_values(buffer->values, values, count);
  TRY(AllocatorFree(host_allocator, values));
  return fill_buffer(buffer);
}

static OrtStatus *fetch_items(OutputBuffer *buffer, OrtValue *sequence, size_t first) {
  TRY(GetValueCount(sequence, &buffer->item_count));
  clear_buffer(buffer);
  for (size_t i = 0; i < buffer->count && first + i < buffer->item_count; i++) {
    if (buffer->used + buffer->limits[i] > buffer->capacity) break;
    TRY(GetValue(sequence, (int)(first + i), host_allocator, buffer->values + i));
    TRY(add_value(buffer, i));
  }
  return NULL;
}

/* Tensors on their way in. */

/* Copy a tensor's elements from `data`, and step past them. */
static OrtStatus *fill_tensor(OrtValue *tensor, char **data) {
  void *elements;
  size_t size;
  TRY(GetTensorMutableData(tensor, &elements));
  TRY(GetTensorSizeInBytes(tensor, &size));
  if (size) memcpy(elements, *data, size);
  *data += size;
  return NULL;
}

/* Make the tensor that is next in `shapes` and in `data`, and step past it in both. */
static OrtStatus *next_tensor(ONNXTensorElementDataType type, const int64_t **shapes, char **data, bool copy, OrtValue **out) {
  size_t rank = **shapes, size;
  const int64_t *dims = *shapes + 1;
  *shapes = dims + rank;
  release_values(out, 1);
  if (copy) {
    TRY(CreateTensorAsOrtValue(host_allocator, dims, rank, type, out));
    return fill_tensor(*out, data);
  }
  TRY(CreateTensorWithDataAsOrtValue(host_memory, *data, SIZE_MAX, dims, rank, type, out));
  TRY(GetTensorSizeInBytes(*out, &size));
  *data += size;
  return NULL;
}

static bool is_misaligned(const char *data) { return (uintptr_t)data % KERNEL_ALIGNMENT; }

static OrtStatus *bind_array(const BoundArray *tensor, const void *shapes, char *data) {
  OrtValue *value = NULL;
  const int64_t *shape = shapes;
  OrtStatus *status = next_tensor(tensor->type, &shape, &data, !tensor->is_output && is_misaligned(data), &value);
  if (!status) status = (tensor->is_output ? BindOutput : BindInput)(tensor->binding, tensor->name, value);
  release_values(&value, 1);
  return status;
}

static OrtStatus *make_sequence(ONNXTensorElementDataType type, const void *shapes, char *packed, OrtValue **items, size_t count, OrtValue **out) {
  const int64_t *shape = shapes;
  for (size_t i = 0; i < count; i++) TRY(next_tensor(type, &shape, &packed, true, items + i));
  return CreateValue((const OrtValue **)items, count, ONNX_TYPE_SEQUENCE, out);
}

static OrtStatus *refill_items(OrtValue **items, size_t count, char *packed) {
  for (size_t i = 0; i < count; i++) TRY(fill_tensor(items[i], &packed));
  return NULL;
}

/* Runs. */

static uintptr_t run_bound(const BoundRun *run) {
  return (uintptr_t)RunWithBinding(run->session, run->options, run->binding);
}

static OrtStatus *run_through_binding(GeneralRun *run, OrtRunOptions *options, size_t input_count, size_t output_count) {
  ClearBoundInputs(run->binding);
  for (size_t i = 0; i < input_count; i++) TRY(BindInput(run->binding, run->present_names[i], run->present_inputs[i]));
  for (size_t i = 0, first = run->outputs->count; i < output_count; i++) {
    if (i >= first && i < first + run->in_place_count) TRY(BindOutput(run->binding, run->output_names[i], run->state[i - first]));
    else TRY(BindOutputToDevice(run->binding, run->output_names[i], run->output_memories[i]));
  }
  TRY(SynchronizeBoundInputs(run->binding));
  TRY(RunWithBinding(run->session, options, run->binding));
  release_values(run->wrapped, run->fed_count);
  return fetch_bound(run->binding, run->outputs);
}

static OrtStatus *run_general(GeneralRun *run, OrtRunOptions *options, const void *shapes, char *packed, void **addresses) {
  const int64_t *shape = shapes;
  size_t input_count = 0, output_count = run->outputs->count + run->state_count;
  for (size_t i = 0; i < run->fed_count; i++) {
    if (addresses) packed = addresses[i];
    if (*shape == IS_A_VALUE) shape++;
    else if (run->types[i] == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) shape += 1 + *shape;
    else TRY(next_tensor(run->types[i], &shape, &packed, is_misaligned(packed), run->wrapped + i));
    run->present_names[input_count] = run->input_names[i];
    run->present_inputs[input_count++] = run->wrapped[i] ? run->wrapped[i] : (OrtValue *)packed;
  }
  for (size_t i = 0; i < run->state_count; i++) {
    /* An optional that is None must be left out. Feeding it crashes the runtime. */
    int present = 0;
    if (run->state[i]) TRY(HasValue(run->state[i], &present));
    if (!present) continue;
    run->present_names[input_count] = run->input_names[run->fed_count + i];
    run->present_inputs[input_count++] = run->state[i];
  }

  release_values(run->outputs->values, output_count);
  if (run->binding) return run_through_binding(run, options, input_count, output_count);
  /* The output buffer releases what is left in it, so it only borrows these for the run. */
  OrtValue **in_place = run->outputs->values + run->outputs->count;
  for (size_t i = 0; i < run->in_place_count; i++) in_place[i] = run->state[i];
  OrtStatus *status = Run(run->session, options, run->present_names, run->present_inputs, input_count, run->output_names, output_count, run->outputs->values);
  for (size_t i = 0; i < run->in_place_count; i++) in_place[i] = NULL;
  TRY(status);
  release_values(run->wrapped, run->fed_count);
  return fill_buffer(run->outputs);
}

/* Strings. */

static OrtStatus *write_strings(OrtValue *tensor, size_t first, size_t count, const char *text, size_t length, const size_t *sizes) {
  size_t used = 0;
  for (size_t i = 0; i < count; i++) {
    size_t size = sizes ? sizes[i] : strlen(text + used);
    char *buffer;
    TRY(GetResizedStringTensorElementBuffer(tensor, first + i, size, &buffer));
    memcpy(buffer, text + used, size);
    used += size + 1;
  }
  return used < length + (count > 0) ? CreateStatus(ORT_INVALID_ARGUMENT, "Some text is left over.") : NULL;
}

static OrtStatus *read_strings(OrtValue *tensor, size_t count, char *text, size_t room, size_t *starts) {
  char *packed = text + count;
  if (count) TRY(GetStringTensorDataLength(tensor, starts + count));
  if (!count || starts[count] + count > room) return NULL;
  TRY(GetStringTensorContent(tensor, packed, starts[count], starts, count));
  for (size_t i = 0; i < count; i++) {
    size_t length = starts[i + 1] - starts[i];
    memmove(text, packed + starts[i], length);
    text[length] = 0;
    text += length + 1;
  }
  return NULL;
}
