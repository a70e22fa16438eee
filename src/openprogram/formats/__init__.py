"""Turns bytes into text: encodings and documents. Every parser runs in a confined child process."""

LIBRARIES = (
    "anydoc",
    "chardet",
    "html_to_markdown",
    "PIL",
    "pypdfium2",
    "pypdfium2_cfg",
    "pypdfium2_raw",
    "python_calamine",
    "webencodings",
    "xlsxwriter",
)
"""The packages that parsers import. A worker can read them, but only its parser processes can import them."""

OCR_LIBRARIES = ("onnxruntime", "rapidocr")
"""Only the host runs OCR, so a worker is not given them."""

LIBRARY_PATH_VARIABLE = "OPENPROGRAM_PARSER_PATH"
