/* Loops that fuse several C API calls into one crossing from Python, which makes every decision.
 * build_ffi.py appends this file to the generated forwarders, and reads its declarations. */
#include <string.h>

#define TRY(call) do { OrtStatus *failure = (call); if (failure) return failure; } while (0)

/* Values, and room to describe them and to copy out the small ones. */
typedef struct OutputBuffer {
  OrtValue **values;
  /* The element type that each value should have; UNDEFINED for one that is to be left alone. */
  ONNXTensorElementDataType *types;
  /* A value is copied if it has fewer bytes than its limit. */
  size_t *limits;
  size_t count, max_rank;
  char *bytes;
  /* Values share an entry only while it has at most `max_shared` bytes. */
  size_t capacity, used, max_shared;
  /* The words used, and then entries, each for values that lie end to end. An entry has their start
   * in `bytes` (or a mark), their end, the index where its dimensions end, the index of the next
   * entry, their number, and the first one's dimensions. If their first dimensions differ, the row
   * where each ends follows. */
  int64_t *layout, *last_entry;
  /* Where each value that was not copied has its elements. */
  const void **addresses;
  /* For a sequence's items: what copies them, and how many the sequence has. */
  OrtAllocator *allocator;
  size_t item_count;
} OutputBuffer;

enum { AT_START, AT_END, AT_DIMS_END, AT_NEXT, AT_NUMBER, AT_DIMS };
enum { TRAY_LEFT_ALONE = -1, TRAY_NOT_COPIED = -2 };

/* The arguments of Run. Inputs past `fed` and outputs past the tray's count are the caller's. */
typedef struct GeneralRun {
  OrtSession *session;
  OrtMemoryInfo *cpu;
  const char **input_names, **output_names;
  size_t fed, input_count, output_count;
  ONNXTensorElementDataType *types;
  OrtValue **inputs, **wrapped;
  OutputBuffer *tray;
} GeneralRun;

/* One tensor of a binding, less its shape and its memory. */
typedef struct Bindable {
  OrtIoBinding *binding;
  OrtMemoryInfo *cpu;
  const char *name;
  bool is_output;
  ONNXTensorElementDataType type;
} Bindable;

/* The arguments of RunWithBinding. cffi converts one argument faster than three. */
typedef struct BoundRun {
  OrtSession *session;
  OrtRunOptions *options;
  OrtIoBinding *binding;
} BoundRun;

typedef struct TensorFacts {
  ONNXTensorElementDataType type;
  const int64_t *shape;
  size_t rank;
  void *data;
  const OrtMemoryInfo *memory;
  OrtMemoryInfoDeviceType device_type;
} TensorFacts;

/* Cleared at exit, when calling into Python would abort the process. */
static OrtLoggingFunction log_target;

static void forward_log(void *state, OrtLoggingLevel level, const char *category, const char *id, const char *place, const char *text) {
  OrtLoggingFunction target = log_target;
  if (target) target(state, level, category, id, place, text);
}

/* The KernelDestroy of Python operators, whose kernels go when their session options do. */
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

/* The status is a number, which spares cffi making a pointer object for each success. */
static uintptr_t run_bound(const BoundRun *run) { return (uintptr_t)RunWithBinding(run->session, run->options, run->binding); }

/* Whether the run succeeded. */
static int try_bound(const BoundRun *run) {
  OrtStatus *status = (OrtStatus *)run_bound(run);
  if (status) ReleaseStatus(status);
  return !status;
}

static OrtStatus *describe_tensor(OrtValue *tensor, TensorFacts *facts) {
  TRY(GetTensorElementTypeAndShapeDataReference(tensor, &facts->type, &facts->shape, &facts->rank));
  TRY(GetTensorMutableData(tensor, &facts->data));
  TRY(GetTensorMemoryInfo(tensor, &facts->memory));
  MemoryInfoGetDeviceType(facts->memory, &facts->device_type);
  return NULL;
}

static void clear_tray(OutputBuffer *tray) {
  tray->layout[0] = 1;
  tray->used = 0;
  tray->last_entry = NULL;
}

static void add_entry(OutputBuffer *tray, int64_t start, const int64_t *shape, size_t rank) {
  int64_t *entry = tray->last_entry = tray->layout + tray->layout[0];
  entry[AT_START] = entry[AT_END] = start;
  entry[AT_DIMS_END] = entry[AT_NEXT] = tray->layout[0] += AT_DIMS + rank;
  entry[AT_NUMBER] = 1;
  if (rank) memcpy(entry + AT_DIMS, shape, rank * sizeof *shape);
}

/* Add a tensor to the last entry, if their rows have one shape. */
static bool extend_entry(OutputBuffer *tray, const int64_t *shape, size_t rank, size_t size) {
  int64_t *entry = tray->last_entry, *dims = entry + AT_DIMS, *end = tray->layout + entry[AT_NEXT];
  if (!rank || !size || entry[AT_START] < 0 || tray->used + size - entry[AT_START] > tray->max_shared) return false;
  if (dims + rank != tray->layout + entry[AT_DIMS_END]) return false;
  if (memcmp(dims + 1, shape + 1, (rank - 1) * sizeof *shape)) return false;
  if (end == dims + rank && shape[0] != dims[0]) {
    for (int64_t i = 1; i <= entry[AT_NUMBER]; i++) *end++ = i * dims[0];
  }
  if (end > dims + rank) {
    *end = end[-1] + shape[0];
    end++;
  }
  tray->layout[0] = entry[AT_NEXT] = end - tray->layout;
  entry[AT_NUMBER]++;
  return true;
}

static OrtStatus *put_on_tray(OutputBuffer *tray, size_t i) {
  ONNXTensorElementDataType type = 0;
  const int64_t *shape = NULL;
  size_t rank = 0, size = SIZE_MAX;
  int present = 0;
  if (tray->types[i]) TRY(HasValue(tray->values[i], &present));
  if (present) TRY(GetTensorElementTypeAndShapeDataReference(tray->values[i], &type, &shape, &rank));
  bool described = present && type == tray->types[i] && rank <= tray->max_rank;
  if (described) TRY(GetTensorData(tray->values[i], tray->addresses + i));
  if (described && tray->limits[i]) TRY(GetTensorSizeInBytes(tray->values[i], &size));
  if (size >= tray->limits[i] || tray->used + size > tray->capacity) {
    add_entry(tray, described ? TRAY_NOT_COPIED : TRAY_LEFT_ALONE, shape, described ? rank : 0);
    return NULL;
  }
  if (!(i && type == tray->types[i - 1] && extend_entry(tray, shape, rank, size))) add_entry(tray, tray->used, shape, rank);
  if (size) memcpy(tray->bytes + tray->used, tray->addresses[i], size);
  tray->last_entry[AT_END] = tray->used += size;
  release_values(tray->values + i, 1);
  return NULL;
}

static OrtStatus *fill_tray(OutputBuffer *tray) {
  clear_tray(tray);
  for (size_t i = 0; i < tray->count; i++) TRY(put_on_tray(tray, i));
  return NULL;
}

/* Wrap the tensor whose rank and dimensions are next in `shapes`, and step past it in both. */
static OrtStatus *wrap_next(OrtMemoryInfo *cpu, ONNXTensorElementDataType type, char **data, const int64_t **shapes, OrtValue **out) {
  size_t rank = **shapes, size;
  release_values(out, 1);
  TRY(CreateTensorWithDataAsOrtValue(cpu, *data, SIZE_MAX, *shapes + 1, rank, type, out));
  TRY(GetTensorSizeInBytes(*out, &size));
  *shapes += 1 + rank;
  *data += size;
  return NULL;
}

/* The inputs lie end to end in `packed`, or else each at its own address. `words` has the rank
 * and dimensions of each, and a rank of -1 marks an address that is already a value. Strings are
 * already in `wrapped`, and stay there if the run fails, since it may be made again. */
static OrtStatus *run_call(GeneralRun *call, OrtRunOptions *options, const void *words, char *packed, void **addresses) {
  const int64_t *shapes = words;
  for (size_t i = 0; i < call->fed; i++) {
    if (addresses) packed = addresses[i];
    if (*shapes < 0) shapes++;
    else if (call->types[i] == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) shapes += 1 + *shapes;
    else TRY(wrap_next(call->cpu, call->types[i], &packed, &shapes, call->wrapped + i));
    call->inputs[i] = call->wrapped[i] ? call->wrapped[i] : (OrtValue *)packed;
  }
  release_values(call->tray->values, call->output_count);
  TRY(Run(call->session, options, call->input_names, (const OrtValue **)call->inputs, call->input_count, call->output_names, call->output_count, call->tray->values));
  release_values(call->wrapped, call->fed);
  return fill_tray(call->tray);
}

/* A sequence over tensors that are laid out as for run_call. `items` is scratch space. */
static OrtStatus *make_sequence(OrtMemoryInfo *cpu, ONNXTensorElementDataType type, const void *words, char *packed, OrtValue **items, size_t count, OrtValue **out) {
  const int64_t *shapes = words;
  OrtStatus *status = NULL;
  for (size_t i = 0; i < count && !status; i++) status = wrap_next(cpu, type, &packed, &shapes, items + i);
  if (!status) status = CreateValue((const OrtValue **)items, count, ONNX_TYPE_SEQUENCE, out);
  release_values(items, count);
  return status;
}

static OrtStatus *bind_memory(const Bindable *tensor, const void *words, char *data) {
  OrtValue *value = NULL;
  const int64_t *shape = words;
  OrtStatus *status = wrap_next(tensor->cpu, tensor->type, &data, &shape, &value);
  if (!status) status = (tensor->is_output ? BindOutput : BindInput)(tensor->binding, tensor->name, value);
  release_values(&value, 1);
  return status;
}

/* Put a binding's outputs on a tray that has a place for each. */
static OrtStatus *fetch_bound(OrtIoBinding *binding, OrtAllocator *allocator, OutputBuffer *tray) {
  OrtValue **values;
  size_t count;
  TRY(GetBoundOutputValues(binding, allocator, &values, &count));
  move_values(tray->values, values, count);
  TRY(AllocatorFree(allocator, values));
  return fill_tray(tray);
}

/* Put a sequence's items on a tray, from `first` until either runs out. */
static OrtStatus *fetch_items(OutputBuffer *tray, OrtValue *sequence, size_t first) {
  TRY(GetValueCount(sequence, &tray->item_count));
  clear_tray(tray);
  for (size_t i = 0; i < tray->count && first + i < tray->item_count; i++) {
    if (tray->used + tray->limits[i] > tray->capacity) break;
    TRY(GetValue(sequence, (int)(first + i), tray->allocator, tray->values + i));
    TRY(put_on_tray(tray, i));
  }
  return NULL;
}

/* In `text` a NUL follows each string, the last at `length`. If the strings hold NULs too, this
 * fails unless it is given their `sizes`. */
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

/* The reverse of write_strings. `starts` gets the offset of each string without its NULs, and
 * then their total size. If they need more room than there is, that total is all that is set. */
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
