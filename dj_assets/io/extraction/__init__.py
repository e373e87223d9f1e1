"""Extracts the text of a web page, a PDF or a Word file from its bytes.

This work holds the GIL, so worker processes do it when there is much of it. They import these modules, which therefore
know nothing of open files or records, and import a library only when a document needs it.

A reader in `formats` describes what it has read as a `document.Document`, and `extract` turns that into text.
"""

import warnings

# Importing trafilatura looks for a library that its downloads could use. Nothing is downloaded here.
warnings.filterwarnings("ignore", "SOCKS support in urllib3", module=r"urllib3\.")
