/* Loops that fuse several C API calls into one crossing from Python, which makes every decision.
 * build_ffi.py appends this file to the generated forwarders, and reads its declarations. */
#include <string.h>

#define TRY(call) do { OrtStatus *failure = (call); if (failure) return failure; } while (0)

/* Values, and room to copy out those that are small, plain tensors. */
typedef struct Tray {
  OrtValue **values;
  bool *plain;
  size_t count, max_rank, max_size;
  char *bytes;
  size_t capacity, used;
  /* For each value, -1 if it was left alone; else its offset, element type, rank and dimensions. */
  int64_t *layout;
  size_t words;
} Tray;

/* The arguments of Run. Inputs past `fed` and outputs past the tray's count are the caller's. */
typedef struct Call {
  OrtSession *session;
  OrtMemoryInfo *cpu;
  const char **input_names, **output_names;
  size_t fed, input_count, output_count;
  ONNXTensorElementDataType *types;
  OrtValue **inputs;
  Tray *tray;
} Call;

/* Cleared at exit, when calling into Python would abort the process. */
static OrtLoggingFunction log_target;

static void forward_log(void *state, OrtLoggingLevel level, const char *category, const char *id, const char *place, const char *text) {
  OrtLoggingFunction target = log_target;
  if (target) target(state, level, category, id, place, text);
}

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

static OrtStatus *fill_tray(Tray *tray) {
  int64_t *word = tray->layout;
  tray->used = 0;
  for (size_t i = 0; i < tray->count; i++) {
    ONNXTensorElementDataType type;
    const int64_t *shape;
    const void *data;
    size_t rank, size;
    int present = 0;
    *word++ = -1;
    if (tray->plain[i]) TRY(HasValue(tray->values[i], &present));
    if (!present) continue;
    TRY(GetTensorElementTypeAndShapeDataReference(tray->values[i], &type, &shape, &rank));
    TRY(GetTensorSizeInBytes(tray->values[i], &size));
    if (rank > tray->max_rank || size > tray->max_size || tray->used + size > tray->capacity) continue;
    TRY(GetTensorData(tray->values[i], &data));
    if (size) memcpy(tray->bytes + tray->used, data, size);
    word[-1] = tray->used;
    *word++ = type;
    *word++ = rank;
    for (size_t axis = 0; axis < rank; axis++) *word++ = shape[axis];
    tray->used += (size + 15) & ~(size_t)15;
    release_values(tray->values + i, 1);
  }
  tray->words = word - tray->layout;
  return NULL;
}

/* `shapes` holds each input's rank and dimensions. A rank of -1 marks data that is already a value. */
static OrtStatus *run_call(Call *call, OrtRunOptions *options, void **data, const int64_t *shapes) {
  OrtStatus *status = NULL;
  size_t made = 0;
  for (; made < call->fed && !status; made++) {
    int64_t rank = *shapes++;
    call->inputs[made] = rank < 0 ? data[made] : NULL;
    if (rank < 0) continue;
    status = CreateTensorWithDataAsOrtValue(call->cpu, data[made], SIZE_MAX, shapes, rank, call->types[made], call->inputs + made);
    shapes += rank;
  }
  release_values(call->tray->values, call->output_count);
  if (!status) status = Run(call->session, options, call->input_names, (const OrtValue **)call->inputs, call->input_count, call->output_names, call->output_count, call->tray->values);
  while (made--) if (call->inputs[made] != data[made]) release_values(call->inputs + made, 1);
  return status ? status : fill_tray(call->tray);
}

/* A sequence over tensors that lie end to end in `data`, with `shapes` as for run_call. */
static OrtStatus *make_sequence(OrtMemoryInfo *cpu, ONNXTensorElementDataType type, char *data, const int64_t *shapes, OrtValue **items, size_t count, OrtValue **out) {
  OrtStatus *status = NULL;
  for (size_t i = 0, size = 0; i < count && !status; i++, data += size, shapes += 1 + *shapes) {
    status = CreateTensorWithDataAsOrtValue(cpu, data, SIZE_MAX, shapes + 1, *shapes, type, items + i);
    if (!status) status = GetTensorSizeInBytes(items[i], &size);
  }
  if (!status) status = CreateValue((const OrtValue **)items, count, ONNX_TYPE_SEQUENCE, out);
  release_values(items, count);
  return status;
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

/* The reverse of write_strings. `text` needs room for the strings' bytes and one NUL each. */
static OrtStatus *read_strings(OrtValue *tensor, size_t count, char *text, size_t size, size_t *starts) {
  char *packed = text + count;
  TRY(GetStringTensorContent(tensor, packed, size, starts, count));
  for (size_t i = 0; i < count; i++) {
    size_t length = (i + 1 < count ? starts[i + 1] : size) - starts[i];
    memmove(text, packed + starts[i], length);
    text[length] = 0;
    text += length + 1;
  }
  return NULL;
}
