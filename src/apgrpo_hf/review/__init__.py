"""The local page on which a person corrects transcripts, records sentences and tries a model."""
