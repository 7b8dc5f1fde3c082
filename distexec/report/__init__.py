"""Telling the user what happened, or what is predicted to.

Plans and the ranks' measured times come in. Summaries, progress bars, self-contained HTML pages and traces go out.
`outline` reduces a plan to each rank's steps and the messages between them, and `clocks` aligns the ranks' times.
`critical_path` walks back from the last step to end, `account` adds up the time by cause and by line, and `findings`
puts the largest costs into sentences. Any call, planned or not, has `costs` by line, from the engine's clocks and from
the `sampler`. `advice` follows from those, in the summary and on the page.
"""
