"""Tables for a paper.

`of_fits` and `of_frames` turn results into the columns of `sheet`, which sets them side by side.
`names` makes rows read alike where they should meet.
`html`, `latex` and `text` write that sheet out. Great Tables has no Markdown, and the HTML of
pandas' Styler keeps its styles in a block that a word processor drops, so neither is used.
"""
