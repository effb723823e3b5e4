"""The verbs. The CLI and the web page call these and nothing below them."""
