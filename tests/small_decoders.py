"""Small decoders with random weights, in the forms and with the names that exporters use."""

import numpy as np

import models

VOCABULARY, WIDTH, HEAD = 40, 32, 16
LAYERS = range(2)
PARTS = "key", "value"


def _weights(**shapes):
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, 1 if name in ("embed", "wpe") else 0.25, shape).astype("f")
        for name, shape in shapes.items()
    }


def _caches(prefix, dims):
    return "".join(f', float[{dims}] "{prefix}.{n}.{part}"' for n in LAYERS for part in PARTS)


def group_query(limit=2048):
    """As onnxruntime-genai's builder writes one: the mask is only counted, and no size is fixed."""
    layers = "".join(
        f"""qkv{n} = MatMul(x{n}, w{n})
        seen{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
            <num_heads=2, kv_num_heads=2, do_rotary=1>
            (qkv{n}, "", "", "past_key_values.{n}.key", "past_key_values.{n}.value",
             lasts, total, cos_cache, sin_cache)
        x{n + 1} = Add(x{n}, seen{n})
        """
        for n in LAYERS
    )
    angles = np.outer(np.arange(limit), 0.7 ** np.arange(HEAD // 2)).astype("f")
    return models.build(
        f"""(int64[batch_size,sequence_length] input_ids,
             int64[batch_size,total_sequence_length] attention_mask
             {_caches("past_key_values", "batch_size,2,past_sequence_length,kv_cache_dim")})
        => (float[batch_size,sequence_length,{VOCABULARY}] logits
            {_caches("present", "batch_size,2,total_sequence_length,kv_cache_dim")})
        <int64[1] one = {{1}}, int64 second = {{1}},
         float[batch_size,sequence_length,{WIDTH}] seen0,
         float[batch_size,sequence_length,{WIDTH}] seen1> {{
            counts = ReduceSum<keepdims=0>(attention_mask, one)
            less = Sub(counts, one)  lasts = Cast<to=6>(less)
            shape = Shape(attention_mask)  wide = Gather(shape, second)  total = Cast<to=6>(wide)
            x0 = Gather(embed, input_ids)
            {layers}
            logits = MatMul(x2, head) }}""",
        cos_cache=np.cos(angles),
        sin_cache=np.sin(angles),
        **_weights(
            embed=(VOCABULARY, WIDTH),
            head=(WIDTH, VOCABULARY),
            **{f"w{n}": (WIDTH, 3 * WIDTH) for n in LAYERS},
        ),
    )


def concat(limit=2048):
    """As optimum writes one: each cache is joined to the new tokens, and the mask is applied."""
    layers = "".join(
        "".join(
            f"""{part}{n} = MatMul(x{n}, w{part}{n})  split{part}{n} = Reshape({part}{n}, heads)
            own{part}{n} = Transpose<perm=[0,2,1,3]>(split{part}{n})
            """
            for part in ("query", *PARTS)
        )
        + f""""present.{n}.key" = Concat<axis=2>("past_key_values.{n}.key", ownkey{n})
        "present.{n}.value" = Concat<axis=2>("past_key_values.{n}.value", ownvalue{n})
        keys{n} = Transpose<perm=[0,1,3,2]>("present.{n}.key")
        scores{n} = MatMul(ownquery{n}, keys{n})  masked{n} = Add(scores{n}, bias)
        shares{n} = Softmax(masked{n})  mixed{n} = MatMul(shares{n}, "present.{n}.value")
        back{n} = Transpose<perm=[0,2,1,3]>(mixed{n})  seen{n} = Reshape(back{n}, flat)
        x{n + 1} = Add(x{n}, seen{n})
        """
        for n in LAYERS
    )
    return models.build(
        f"""(int64[batch_size,sequence_length] input_ids,
             int64[batch_size,total_sequence_length] attention_mask,
             int64[batch_size,sequence_length] position_ids
             {_caches("past_key_values", f"batch_size,2,past_sequence_length,{HEAD}")})
        => (float[batch_size,sequence_length,{VOCABULARY}] logits
            {_caches("present", f"batch_size,2,total_sequence_length,{HEAD}")})
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}, int64[2] middle = {{1, 2}},
         int64[4] heads = {{0, 0, 2, {HEAD}}}, int64[3] flat = {{0, 0, {WIDTH}}},
         float nothing = {{0}}, float lowest = {{-1e30}}> {{
            ids = Shape(input_ids)  new = Gather(ids, one)
            shape = Shape(attention_mask)  total = Gather(shape, one)  past = Sub(total, new)
            sources = Range(zero, total, one)  own = Range(past, total, one)
            targets = Unsqueeze(own, last)  causal = LessOrEqual(sources, targets)
            real = Cast<to=9>(attention_mask)  spread = Unsqueeze(real, middle)
            allowed = And(causal, spread)  bias = Where(allowed, nothing, lowest)
            words = Gather(embed, input_ids)  places = Gather(wpe, position_ids)
            x0 = Add(words, places)
            {layers}
            logits = MatMul(x2, head) }}""",
        **_weights(
            embed=(VOCABULARY, WIDTH),
            wpe=(limit, WIDTH),
            head=(WIDTH, VOCABULARY),
            **{f"w{part}{n}": (WIDTH, WIDTH) for n in LAYERS for part in ("query", *PARTS)},
        ),
    )


FORMS = {"group_query": group_query, "concat": concat}


def whole_logits(session, tokens):
    """The logits at each position of one text, from a single run with no stream and no cache."""
    count = len(tokens)
    feed = {
        "input_ids": [tokens],
        "attention_mask": [[1] * count],
        "position_ids": [list(range(count))],
    }
    empty = np.zeros((1, 2, 0, HEAD), "f")
    inputs = {info.name: feed.get(info.name, empty) for info in session.inputs}
    return session.run(inputs, "logits")[0][0]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=2e-3, equal_nan=False)
