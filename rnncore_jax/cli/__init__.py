"""What the two commands share: flags, terminal and HTML output, and process set-up."""
