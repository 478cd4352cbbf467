"""Results as tables and charts, for the terminal and for one self-contained HTML file.

``pages`` turns each command's report into a page, from the ``sections`` that pages share and the
``elements`` that those consist of. ``html`` and ``charts`` render it. ``log`` writes the log file.
"""
