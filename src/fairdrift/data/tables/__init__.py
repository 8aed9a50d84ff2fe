"""Users' own tables: from files as people save them to the examples that a model learns from."""
