/* Loops that fuse several C API calls into one crossing from Python, which makes every decision.
 * build_ffi.py appends this file to the generated forwarders, and reads its declarations. */
#include <string.h>

#define TRY(call) do { OrtStatus *failure = (call); if (failure) return failure; } while (0)

/* Values, and room to describe them and to copy out the small ones. */
typedef struct Tray {
  OrtValue **values;
  /* The element type that each value should have; UNDEFINED for one that is to be left alone. */
  ONNXTensorElementDataType *types;
  size_t count, max_rank, max_size;
  char *bytes;
  size_t capacity;
  /* The words used, the bytes used, and then entries: an offset in `bytes` (-1 for a value left
   * alone, -2 for one too large to copy), the index of the next entry, how many like values lie
   * there end to end, and their dimensions. */
  int64_t *layout;
  /* Where each value that was too large to copy has its elements. */
  const void **addresses;
} Tray;

/* The arguments of Run. Inputs past `fed` and outputs past the tray's count are the caller's. */
typedef struct Call {
  OrtSession *session;
  OrtMemoryInfo *cpu;
  const char **input_names, **output_names;
  size_t fed, input_count, output_count;
  ONNXTensorElementDataType *types;
  OrtValue **inputs, **wrapped;
  Tray *tray;
} Call;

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

static OrtStatus *describe_tensor(OrtValue *tensor, TensorFacts *facts) {
  TRY(GetTensorElementTypeAndShapeDataReference(tensor, &facts->type, &facts->shape, &facts->rank));
  TRY(GetTensorMutableData(tensor, &facts->data));
  TRY(GetTensorMemoryInfo(tensor, &facts->memory));
  MemoryInfoGetDeviceType(facts->memory, &facts->device_type);
  return NULL;
}

static OrtStatus *fill_tray(Tray *tray) {
  size_t words = 2, used = 0;
  int64_t *entry = NULL;
  for (size_t i = 0; i < tray->count; i++) {
    ONNXTensorElementDataType type = 0;
    const int64_t *shape = NULL;
    size_t rank = 0, size = 0;
    int present = 0;
    if (tray->types[i]) TRY(HasValue(tray->values[i], &present));
    if (present) TRY(GetTensorElementTypeAndShapeDataReference(tray->values[i], &type, &shape, &rank));
    bool described = present && type == tray->types[i] && rank <= tray->max_rank;
    if (described) TRY(GetTensorSizeInBytes(tray->values[i], &size));
    if (described) TRY(GetTensorData(tray->values[i], tray->addresses + i));
    bool copied = described && size <= tray->max_size && used + size + 15 <= tray->capacity;
    bool like_the_last = copied && rank && entry && entry[0] >= 0 && type == tray->types[i - 1]
      && entry + 3 + rank == tray->layout + words && !memcmp(entry + 3, shape, rank * sizeof *shape);
    if (!like_the_last) {
      entry = tray->layout + words;
      if (copied) used = (used + 15) & ~(size_t)15;
      entry[0] = copied ? (int64_t)used : described ? -2 : -1;
      entry[1] = words += 3 + (described ? rank : 0);
      entry[2] = 0;
      if (described && rank) memcpy(entry + 3, shape, rank * sizeof *shape);
    }
    entry[2]++;
    if (!copied) continue;
    if (size) memcpy(tray->bytes + used, tray->addresses[i], size);
    used += size;
    release_values(tray->values + i, 1);
  }
  tray->layout[0] = words;
  tray->layout[1] = used;
  return NULL;
}

/* Wrap the tensor whose rank and dimensions are next in `shapes`, and step past it in both. */
static OrtStatus *wrap_next(OrtMemoryInfo *cpu, ONNXTensorElementDataType type, char **data, const int64_t **shapes, OrtValue **out) {
  size_t rank = **shapes, size;
  TRY(CreateTensorWithDataAsOrtValue(cpu, *data, SIZE_MAX, *shapes + 1, rank, type, out));
  TRY(GetTensorSizeInBytes(*out, &size));
  *shapes += 1 + rank;
  *data += size;
  return NULL;
}

/* The inputs lie end to end in `packed`, or else each at its own address. `words` has the rank
 * and dimensions of each, and a rank of -1 marks an address that is already a value. That of
 * strings always is. */
static OrtStatus *run_call(Call *call, OrtRunOptions *options, const void *words, char *packed, void **addresses) {
  const int64_t *shapes = words;
  OrtStatus *status = NULL;
  for (size_t i = 0; i < call->fed && !status; i++) {
    if (addresses) packed = addresses[i];
    if (*shapes < 0) shapes++;
    else if (call->types[i] == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) shapes += 1 + *shapes;
    else status = wrap_next(call->cpu, call->types[i], &packed, &shapes, call->wrapped + i);
    call->inputs[i] = call->wrapped[i] ? call->wrapped[i] : (OrtValue *)packed;
  }
  release_values(call->tray->values, call->output_count);
  if (!status) status = Run(call->session, options, call->input_names, (const OrtValue **)call->inputs, call->input_count, call->output_names, call->output_count, call->tray->values);
  release_values(call->wrapped, call->fed);
  return status ? status : fill_tray(call->tray);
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
static OrtStatus *fetch_bound(OrtIoBinding *binding, OrtAllocator *allocator, Tray *tray) {
  OrtValue **values;
  size_t count;
  TRY(GetBoundOutputValues(binding, allocator, &values, &count));
  move_values(tray->values, values, count);
  TRY(AllocatorFree(allocator, values));
  return fill_tray(tray);
}

static OrtStatus *fetch_items(OrtValue *container, OrtAllocator *allocator, int first, Tray *tray) {
  release_values(tray->values, tray->count);
  for (size_t i = 0; i < tray->count; i++) TRY(GetValue(container, first + (int)i, allocator, tray->values + i));
  return fill_tray(tray);
}

/* In `text` a NUL follows each string. `sizes` is needed only if the strings hold NULs too. */
static OrtStatus *write_strings(OrtValue *tensor, size_t count, const char *text, const size_t *sizes) {
  for (size_t i = 0; i < count; i++) {
    size_t size = sizes ? sizes[i] : strlen(text);
    char *buffer;
    TRY(GetResizedStringTensorElementBuffer(tensor, i, size, &buffer));
    memcpy(buffer, text, size);
    text += size + 1;
  }
  return NULL;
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
