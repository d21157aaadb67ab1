"""`fit`, step by step: settling the settings, claiming a folder, the loop, and what it saves and reports."""
