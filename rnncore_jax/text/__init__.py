"""Files, tokens, sentences, vocabularies and pretrained vectors."""
