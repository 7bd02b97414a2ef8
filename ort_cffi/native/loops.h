/* Short loops that fuse several calls of the C API into one crossing from Python, which makes every
 * decision. build_ffi.py gives Python these declarations, and loops.c defines them.
 *
 * How tensors go in
 * -----------------
 * `shapes` is a run of int64 words: each tensor's rank, then its dimensions. A rank of IS_A_VALUE
 * marks an input that is already an OrtValue. The elements either lie end to end in `packed`, or
 * each tensor's are at an address of their own.
 *
 * How tensors come out
 * --------------------
 * An OutputBuffer copies small tensors into `bytes`, end to end, and describes every value in
 * `layout`, which is a run of int64 words. Word 0 is the number of words in use. Entries follow, in
 * the order of the values. Each stands for one value, or for a group of neighbours that were copied
 * and that differ at most in their first dimension:
 *
 *   ENTRY_START     where its elements start in `bytes`; or NOT_COPIED, for a tensor that is still at
 *                   its place in `addresses`; or NOT_DESCRIBED, for a value that Python must look into
 *   ENTRY_END       where its elements end in `bytes`
 *   ENTRY_DIMS_END  the index of the word after its dimensions
 *   ENTRY_NEXT      the index of the next entry
 *   ENTRY_COUNT     how many values it stands for
 *   ENTRY_DIMS      the dimensions of the first of them, one word each
 *
 * If the first dimensions in a group differ, one more word follows for each value: the row at which
 * it ends. So tensors of shapes [2, 4] and [3, 4], of float32, give {10, 0, 80, 8, 10, 2, 2, 4, 2, 5}.
 * A value that has been copied is released. */

enum { IS_A_VALUE = -1 };
enum { ENTRY_START, ENTRY_END, ENTRY_DIMS_END, ENTRY_NEXT, ENTRY_COUNT, ENTRY_DIMS };
enum { NOT_DESCRIBED = -1, NOT_COPIED = -2 };

/* Some kernels add up in another order, and so round differently, unless their input starts at a
 * multiple of this many bytes. An input that does not is copied. */
enum { KERNEL_ALIGNMENT = 16 };

typedef struct OutputBuffer {
  OrtValue **values;
  size_t count;
  /* The element type that each value should have, or UNDEFINED if it is not to be described. */
  ONNXTensorElementDataType *types;
  /* A value is copied if it has fewer bytes than its limit. */
  size_t *limits;
  size_t max_rank;
  char *bytes;
  size_t capacity, used;
  /* Neighbours form a group only while it has at most this many bytes. */
  size_t max_group_size;
  int64_t *layout, *last_entry;
  const void **addresses;
  /* The length of the sequence that fetch_items last read. */
  size_t item_count;
} OutputBuffer;

/* All that stays the same from one general run to the next. The state of a stream comes last among
 * the names of the inputs and of the outputs, and last among the values of the output buffer. The
 * first `in_place_count` of its tensors are given as their own outputs, for the run to write to. */
typedef struct GeneralRun {
  OrtSession *session;
  const char **input_names, **output_names;
  size_t fed_count, state_count, in_place_count;
  ONNXTensorElementDataType *types;
  OrtValue **wrapped, **state;
  OutputBuffer *outputs;
  /* If there is a binding, the run goes through it, and leaves each output in its own memory. */
  OrtIoBinding *binding;
  const OrtMemoryInfo **output_memories;
  /* Room for the names and values of the inputs that are present. */
  const char **present_names;
  const OrtValue **present_inputs;
} GeneralRun;

/* One tensor of a binding, less its shape and its memory. */
typedef struct BoundArray {
  OrtIoBinding *binding;
  const char *name;
  bool is_output;
  ONNXTensorElementDataType type;
} BoundArray;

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

/* Python sets these as the runtime starts. */
static OrtAllocator *host_allocator;
static const OrtMemoryInfo *host_memory;

/* Where forward_log sends the runtime's log. It is cleared at exit, when calling into Python would
 * abort the process. */
static OrtLoggingFunction log_target;
static void forward_log(void *state, OrtLoggingLevel level, const char *category, const char *id, const char *place, const char *text);

/* The KernelDestroy of Python operators. It does nothing, as their kernels go with their options. */
static void leave_kernel(void *kernel);

/* Release each value that is not NULL, and set it to NULL. */
static void release_values(OrtValue **values, size_t count);

/* Release the target's values, and give it the source's. */
static void move_values(OrtValue **target, OrtValue **source, size_t count);

static OrtStatus *describe_tensor(OrtValue *tensor, TensorFacts *facts);

/* Wrap the inputs, run, and fill the output buffer. `addresses` is NULL if the inputs are `packed`.
 * String inputs are already in `wrapped`. */
static OrtStatus *run_general(GeneralRun *run, OrtRunOptions *options, const void *shapes, char *packed, void **addresses);

/* The status comes back as a number, which spares cffi making a pointer object for each success. */
static uintptr_t run_bound(const BoundRun *run);

/* Bind one tensor to the memory at `data`. */
static OrtStatus *bind_array(const BoundArray *tensor, const void *shapes, char *data);

/* Move a binding's outputs into a buffer that has a place for each. */
static OrtStatus *fetch_bound(OrtIoBinding *binding, OutputBuffer *buffer);

/* Copy a sequence's items into a buffer, from `first` until either runs out. */
static OrtStatus *fetch_items(OutputBuffer *buffer, OrtValue *sequence, size_t first);

/* Make a sequence of copies of the packed tensors. It shares them with `items`. */
static OrtStatus *make_sequence(ONNXTensorElementDataType type, const void *shapes, char *packed, OrtValue **items, size_t count, OrtValue **out);

/* Overwrite the elements of each item. */
static OrtStatus *refill_items(OrtValue **items, size_t count, char *packed);

/* In `text` a NUL follows each string, the last at `length`. If the strings hold NULs too, this
 * fails unless it is given their `sizes`. */
static OrtStatus *write_strings(OrtValue *tensor, size_t first, size_t count, const char *text, size_t length, const size_t *sizes);

/* The reverse of write_strings. `starts` gets the offset of each string as if there were no NULs,
 * and then their total size. If they need more `room` than there is, only that total is set. */
static OrtStatus *read_strings(OrtValue *tensor, size_t count, char *text, size_t room, size_t *starts);
