import asyncio
import copy
import os
import pickle
import random
import tracemalloc
from functools import cache

import numpy as np
import pytest

import ort_cffi as ort

import models
from small_decoders import FORMS, LAYERS, VOCABULARY, assert_close, whole_logits
from support import in_subprocess, need, unavailable

KEY = "past_key_values.0.key"
each_form = pytest.mark.parametrize("form", FORMS)


@cache
def load(form, last_position=False, limit=2048):
    return ort.Session(FORMS[form](limit), threads=1, last_position=last_position)


def text(count, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def last(form, tokens):
    return whole_logits(load(form), tokens)[-1]


class Checked:
    """A stream, and the tokens that each of its rows should hold, with None for padding."""

    def __init__(self, form, stream, rows):
        self.form, self.stream, self.rows = form, stream, rows

    def feed(self, chance, last_position, most):
        rows = self.rows or [[] for _ in range(chance.randint(1, 3))]
        count = min(most, chance.choice([1, 1, 1, 2, 5, 70, 300 if len(rows) == 1 else 3]))
        new = [[chance.randrange(VOCABULARY) for _ in range(count)] for _ in rows]
        if chance.random() < 0.3:
            for row in new:
                for place in range(count - last_position):
                    row[place] = None if chance.random() < 0.4 else row[place]
        rows = [old + added for old, added in zip(rows, new, strict=True)]
        feed = {"input_ids": [[token or 0 for token in row] for row in new]}
        if any(None in row for row in new) or chance.random() < 0.2:
            feed["attention_mask"] = [[int(token is not None) for token in row] for row in rows]
        (logits,) = self.stream.run(feed)
        self.rows = rows
        assert logits.shape[1] == (1 if last_position else count)
        for got, row in zip(logits, rows, strict=True):
            real = [token is not None for token in row[-len(got) :]]
            if any(real):
                expected = whole_logits(load(self.form), [each for each in row if each is not None])
                assert_close(got[real], expected[-sum(real) :])

    def fail(self):
        """The bad token comes last, so that earlier pieces have been written."""
        with pytest.raises(ort.OrtError):
            self.stream([[1] * 299 + [VOCABULARY]] if len(self.rows) < 2 else [[1], [VOCABULARY]])

    def rewind(self, chance):
        count = min(chance.choice([0, 1, 2, 200]), len(self.rows[0]))
        if chance.random() < 0.7:
            self.stream.rewind(count)
        else:
            kept, state = len(self.rows[0]) - count, pickle.loads(pickle.dumps(self.stream.state))
            self.stream.state = {
                name: np.asarray(value)[:, :, :kept] for name, value in state.items()
            }
        self.rows = [row[: len(row) - count] for row in self.rows]

    def reorder(self, chance):
        picked = chance.choices(range(len(self.rows)), k=chance.randint(1, 3))
        self.stream.reorder(picked)
        self.rows = [self.rows[row] for row in picked]


def check_random_actions(form, session, last_position, seed, most=300):
    chance = random.Random(seed)
    streams = [Checked(form, session.stream(), [])]
    for _ in range(60):
        one = chance.choice(streams)
        action = chance.choice(["feed"] * 6 + ["rewind", "rewind", "branch", "reorder", "fail"])
        if chance.random() < 0.03 or one.stream.length > 700:
            one.stream.reset()
            one.rows = []
        elif action == "feed" or not one.rows:
            one.feed(chance, last_position, most)
        elif action == "branch":
            streams = [*streams[-3:], Checked(form, copy.copy(one.stream), one.rows)]
        elif action == "fail":
            if len(session.providers) == 1:  # A device does not check its indices.
                one.fail()
        else:
            getattr(one, action)(chance)
        length = len(one.rows[0]) if one.rows else 0
        assert one.stream.length == length
        assert one.stream.state[KEY].shape == (len(one.rows), 2, length, 16)


@each_form
@pytest.mark.parametrize("last_position", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_any_steps_rewinds_branches_and_beams_equal_one_whole_run(form, last_position, seed):
    check_random_actions(form, load(form, last_position), last_position, seed)


@pytest.fixture
def webgpu():
    need("onnxruntime_ep_webgpu")
    if not os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"):
        unavailable("needs a Vulkan driver, set up as in .ci/run")


@each_form
@pytest.mark.usefixtures("webgpu")
@in_subprocess
def test_the_same_holds_on_a_device(form):
    import onnxruntime_ep_webgpu

    ort.register_provider("webgpu", onnxruntime_ep_webgpu.get_library_path())
    session = ort.Session(FORMS[form](), providers=["webgpu"], last_position=True)
    stream = session.stream()
    stream([[1, 2]])
    assert not stream.state[KEY].on_host
    # On the software driver, the runtime's own attention is wrong for 32 tokens or more at once.
    check_random_actions(form, session, True, seed=0, most=31)


@each_form
def test_state_is_what_a_plain_run_gives(form):
    session, tokens = load(form), text(9)
    stream = session.stream()
    feed = {"input_ids": [tokens], "attention_mask": [[1] * 9], "position_ids": [range(9)]}
    feed |= dict.fromkeys(stream.state, np.zeros((1, 2, 0, 16), "f"))
    expected = session.run({info.name: feed[info.name] for info in session.inputs})
    stream([[*tokens[:5], 3, 3, 3, 3, 3, 3]])
    stream.rewind(6)
    value, logits = stream.run([[tokens[5:]]], ["present.1.value", "logits"])
    assert_close(value, expected["present.1.value"])
    assert_close(logits, expected["logits"][:, 5:])
    assert_close(stream.state[KEY], expected["present.0.key"])
    for initial in stream.state, expected:
        assert_close(session.stream(initial=initial)([[7]])[0][0, 0], last(form, [*tokens, 7]))


def test_steps_checkpoints_and_rewinds_do_not_copy_a_shared_cache():
    stream = load("group_query").stream()
    stream([text(1000)])
    size = sum(cache.nbytes for cache in stream.state.values())
    tracemalloc.start()
    try:
        for token in range(20):
            checkpoint = copy.copy(stream)
            stream([[token, token]])
            stream.rewind(1)
        assert tracemalloc.get_traced_memory()[1] < size / 4
        checkpoint([[0]])
        assert tracemalloc.get_traced_memory()[1] > size
        checkpoint.rewind(1000)
        assert tracemalloc.get_traced_memory()[0] < size / 4
    finally:
        tracemalloc.stop()


@each_form
def test_a_padded_state_serves_another_stream(form):
    stream = load(form).stream()
    stream([[0, 0, 5], [6, 7, 8]], [[0, 0, 1], [1, 1, 1]])
    (logits,) = load(form).stream(initial=stream.state)([[1], [2]])
    assert_close(logits[:, 0], [last(form, [5, 1]), last(form, [6, 7, 8, 2])])
    with pytest.raises(ort.InputError, match="2 rows of 3 positions"):
        stream.state = stream.state | {"attention_mask": [1]}


@each_form
def test_a_feed_that_contradicts_the_cache_is_refused(form):
    stream = load(form).stream()
    stream([[1, 2, 3]])
    bad = [
        ({"attention_mask": [[1]]}, r"cover the 3 cached positions.*\[1, 4\]"),
        ({"attention_mask": [[1, 1, 1, 2]]}, "only 0 and 1"),
        ({"input_ids": np.zeros((1, 0), np.int64)}, "needs a token"),
        ({"input_ids": [4]}, "input_ids"),
        ({"mask": [[1]]}, "no input 'mask'"),
    ]
    if form == "concat":
        bad.append(({"position_ids": [[0]]}, r"should be \[\[3\]\], but got \[\[0\]\]"))
        bad.append(({"position_ids": [[3, 4]]}, "should be"))
    else:
        bad.append(({"attention_mask": [[0, 1, 1, 1]]}, "cannot skip"))
    for feed, words in bad:
        with pytest.raises(ort.InputError, match=words):
            stream.run({"input_ids": [[4]]} | feed)
    with pytest.raises(ort.InputError, match="Missing input: 'input_ids'"):
        stream.run({})
    stream([[0, 4]], [[1, 1, 1, 0, 1]])
    with pytest.raises(ort.InputError, match="earlier mask made padding"):
        stream([[5]], [[1] * 6])
    with pytest.raises(ort.InputError, match="has 1 rows, but the feed has 2"):
        stream([[5], [5]])
    for count in -1, 6, 1.5:
        with pytest.raises(ort.InputError, match=r"rewind|cannot drop 6"):
            stream.rewind(count)
    assert_close(stream([[5]])[0][0, 0], last(form, [1, 2, 3, 4, 5]))


@each_form
def test_the_last_position_cannot_be_padding(form):
    with pytest.raises(ort.InputError, match="Pad on the left"):
        load(form, True).stream()([[1, 2], [3, 0]], [[1, 1], [1, 0]])


def test_a_mask_may_show_each_rows_length_in_a_shared_cache():
    stream = load("group_query").stream()
    stream([[1, 2, 3], [4, 0, 0]], [[1, 1, 1], [1, 0, 0]])
    (logits,) = stream([[5], [6]], [[1, 1, 1, 1], [1, 1, 0, 0]])
    assert_close(logits[:, 0], [last("group_query", [1, 2, 3, 5]), last("group_query", [4, 6])])
    assert not stream.state[KEY][1, :, 2:].any()


def test_a_window_can_be_cut_from_the_cache_and_numbered_by_hand():
    session = load("concat")
    stream = session.stream()
    stream([text(8)])
    stream.state = window = {name: cache[:, :, 3:] for name, cache in stream.state.items()}
    feed = {"input_ids": [[1]], "attention_mask": [[1] * 6], "position_ids": [[8]]}
    assert_close(stream.run(feed)["logits"], session.run(feed | window)["logits"])
    with pytest.raises(ort.InputError, match="needs 'position_ids'"):
        stream([[2]])
    stream(input_ids=[[2]], position_ids=[[9]])
    assert stream.length == 7


@each_form
@pytest.mark.parametrize("last_position", [False, True])
def test_a_context_past_the_limit_is_refused(form, last_position):
    stream, tokens = load(form, last_position, limit=64).stream(), text(64)
    stream([tokens[:60]])
    with pytest.raises(ort.InputError, match=r"at most 64 positions.*holds 60.*adds 5"):
        stream([[1] * 5])
    assert_close(stream([tokens[60:]])[0][0, -1], whole_logits(load(form, limit=64), tokens)[-1])


def test_a_long_prompt_goes_in_pieces():
    session = ort.Session(FORMS["concat"](), last_position=True, profile=True)
    session.stream()([text(300)])
    calls = {each.operator: each.calls for each in session.end_profiling().summary()}
    assert calls["Softmax"] == 3 * len(LAYERS)


@in_subprocess(quiet=True)
def test_a_cancelled_step_leaves_a_shared_cache_as_it_was():
    async def main():
        stream, tokens = load("group_query", limit=4096).stream(), text(4000)
        stream([tokens])
        stream.rewind(2500)
        branch = load("group_query", limit=4096).stream(initial=stream.state)
        for token in range(4):
            task = asyncio.create_task(stream.run_async([[text(2500, token)]]))
            await asyncio.sleep(token / 200)
            if not task.cancel():
                stream.rewind(2500)
            await asyncio.wait([task])
            stream([[token]]), branch([[token]])
            await asyncio.sleep(0.05)
        assert_close(stream.state[KEY], branch.state[KEY])

    asyncio.run(main())


def test_cache_position_is_supplied_and_checked():
    model = models.build("""(int64[batch,n] input_ids, int64[n] cache_position,
        int64[batch,past] past) => (int64[n] seen, int64[batch,total] present) {
            seen = Identity(cache_position)  present = Concat<axis=1>(past, input_ids) }""")
    stream = ort.Session(model).stream()
    assert [stream([[9, 9]])[0].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(ort.InputError, match=r"'cache_position' should be \[4\]"):
        stream([[9]], [0])


OWN, CROSS = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
# Each row's logit is the sum of its tokens, less that of the encoder's output.
MERGED = models.build(
    f"""(float[batch,n] x, float[batch,frames] encoder_hidden_states, float[batch,past] "{OWN}",
         float[batch,frames] "{CROSS}", bool[1] use_cache_branch)
    => (float[batch] logits, float[?,?] "present.0.decoder.key", float[?,?] "present.0.encoder.key")
    {{ logits, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
        then_branch = later() => (float[?] sum, float[?,?] own, float[?,?] cross) {{
            own = Concat<axis=1>("{OWN}", x)  both = Concat<axis=1>(own, "{CROSS}")
            sum = ReduceSum<keepdims=0>(both, one)  cross = Identity(empty) }},
        else_branch = first() => (float[?] sum, float[?,?] own, float[?,?] cross) {{
            own = Identity(x)  cross = Neg(encoder_hidden_states)  both = Concat<axis=1>(own, cross)
            sum = ReduceSum<keepdims=0>(both, one) }} > }}""",
    one=np.array([1]),
    empty=np.zeros((0, 1), "f"),
)


def test_an_encoders_output_is_fed_once_and_follows_the_rows():
    session, heard = ort.Session(MERGED), np.array([[100, 0], [200, 0]], "f")
    stream = session.stream()
    assert stream([[1], [2]], heard).keys() == ["logits"]
    heard[:] = 0
    assert stream([[1], [1]])[0].tolist() == [-98, -197]
    for rows, sums in [
        ([1, 0, 0], [-196, -96, -95]),
        ([0, 2, 1], [-195, -93, -93]),
        ([1, 0, 0], [-92, -193, -192]),
    ]:
        stream.reorder(rows)
        assert stream([[1], [2], [3]])[0].tolist() == sums
    stream.rewind(4)
    other = session.stream(initial=pickle.loads(pickle.dumps(stream.state)))
    assert other([[0]] * 3, [[100, 0], [200, 0], [200, 0]])[0].tolist() == [-99, -198, -198]
    with pytest.raises(ort.InputError, match="'encoder_hidden_states' differs"):
        stream([[0]] * 3, [[5, 0]] * 3)
    with pytest.raises(ort.InputError, match=r"'use_cache_branch' should be \[True\]"):
        stream([[0]] * 3, use_cache_branch=[False])
    stream.reset()
    with pytest.raises(ort.InputError, match="Missing input: 'encoder_hidden_states'"):
        stream([[1]])
    assert stream([[1]], [[7, 0]])[0].tolist() == [-6]


def test_a_feed_may_carry_the_encoders_cache_itself():
    stream = ort.Session(MERGED).stream()
    feed = {"x": [[1]], "encoder_hidden_states": [[10]]}
    outputs = stream.run(feed | {CROSS: np.zeros((1, 0), "f"), "use_cache_branch": [False]})
    feed |= {CROSS: outputs["present.0.encoder.key"], "use_cache_branch": [True]}
    assert stream.run(feed)["logits"].tolist() == [-8]
    assert list(stream.state) == [OWN]


def test_other_state_goes_with_a_shared_cache():
    model = models.onnx.load_from_string(FORMS["group_query"]())
    counter = models.proto("""(float[1] past_count) => (float[1] present_count) <float unit = {1}> {
        present_count = Add(past_count, unit) }""").graph
    model.graph.MergeFrom(counter)
    stream = ort.Session(model.SerializeToString()).stream()
    stream([[1, 2]])
    assert_close(stream([[3]])[0][0, 0], last("group_query", [1, 2, 3]))
    assert stream.state["past_count"] == 2 and stream.length == 3
    with pytest.raises(ort.InputError, match=r"'past_count'.*cannot be rewound"):
        stream.rewind(1)


def test_a_rewind_undoes_the_hiding_of_cached_tokens():
    stream = load("concat").stream()
    stream([[0, 1, 2], [3, 4, 5]], [[0, 1, 1], [1, 1, 1]])
    stream([[6], [6]], [[0, 0, 1, 1], [1, 0, 1, 1]])
    stream([[7], [7]])
    stream.reorder([1, 0])
    stream.rewind(1)
    assert stream.state["attention_mask"].reshape(2, 4).tolist() == [[1, 0, 1, 1], [0, 0, 1, 1]]
    stream.rewind(1)
    expected = [last("concat", [3, 4, 5, 8]), last("concat", [1, 2, 8])]
    assert_close(stream([[8], [8]])[0][:, 0], expected)


def test_padding_cannot_be_cut_from_the_start_of_a_shared_cache():
    stream = load("group_query").stream()
    stream([[1, 2, 3], [0, 0, 4]], [[1, 1, 1], [0, 0, 1]])
    with pytest.raises(ort.InputError, match="at the start of its cache"):
        stream.state = {name: value[1:, :, 2:] for name, value in stream.state.items()}
    stream.state = {name: value[1:] for name, value in stream.state.items()}
    assert_close(stream([[5]])[0][0, 0], last("group_query", [4, 5]))


@each_form
def test_once_no_row_is_left_the_next_feed_starts_afresh(form):
    stream = load(form).stream()
    stream([[1, 2, 3]])
    with pytest.raises(ort.InputError, match=r"Axis 2 .* rewind"):
        stream.reorder([0, 1], axis=2)
    stream.reorder([])
    assert_close(stream([[5], [6]])[0][:, 0], [last(form, [5]), last(form, [6])])


def test_the_first_feed_may_number_its_tokens_from_one():
    session = load("concat")
    stream = session.stream()
    feed = {"input_ids": [[4, 5]], "attention_mask": [[1, 1]], "position_ids": [[1, 2]]}
    empty = dict.fromkeys(stream.state, np.zeros((1, 2, 0, 16), "f"))
    assert_close(stream.run(feed)["logits"], session.run(feed | empty)["logits"])
    with pytest.raises(ort.InputError, match="needs 'position_ids'"):
        stream([[6]])


def test_a_prompt_stays_whole_if_its_length_chooses_the_rotary_table():
    model = models.onnx.load_from_string(FORMS["group_query"]())
    nodes = model.graph.node
    first = next(n for n, node in enumerate(nodes) if node.op_type == "GroupQueryAttention")
    nodes[first].input[7] = "table"
    choice = models.proto("""() => () { most = Constant<value_int=300>()  long = Greater(wide, most)
        table = If(long) <then_branch = far() => (float[?,?] a) { a = Neg(cos_cache) },
                          else_branch = near() => (float[?,?] b) { b = Identity(cos_cache) }> }""")
    for offset, node in enumerate(choice.graph.node):
        nodes.insert(first + offset, node)
    session, tokens = ort.Session(model.SerializeToString(), last_position=True), text(400)
    assert_close(session.stream()([tokens])[0][0], whole_logits(session, tokens))


def test_a_closed_stream_does_not_blame_its_session_alone():
    with load("concat").stream() as stream:
        stream([[1]])
    with pytest.raises(ort.RunError, match="stream or its session is closed"):
        stream([[1]])
