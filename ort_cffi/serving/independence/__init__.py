"""Whether a model's graph shows that its rows are independent. `graphs.row_axes` answers that.

Nothing is run. The graph is followed with sizes that are symbols, one of which is the number of
rows, so the answer holds for every feed. Each value is one of three things:

- It has no batch axis, and is the same whatever the rows hold and however many they are.
- It has one batch axis, and each row's part is computed from that row alone.
- It has a `fault`: it holds the number of rows or their positions. It may then size a tensor, or
  pick each row's own part of one, but it must not reach an output.

Only operators that have a rule are followed, and each rule gives up on what it cannot show.
"""
