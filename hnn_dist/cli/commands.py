"""The table of commands.

A command is a module with an ``Options`` dataclass, whose docstring is its help, and a function
``run(options)`` that prints its results. Modules are imported on use, to keep start-up short.
"""

# name: (module, summary). Two words make a subcommand.
COMMANDS: dict[str, tuple[str, str]] = {
    "demo": ("pipelines.demo", "Translate English to German on bundled data, offline."),
    "translate": ("pipelines.translate", "Induce a ranked dictionary from two sets of vectors."),
    "compare": ("pipelines.compare", "Run all four methods, and report precision and hubs."),
    "embed": ("pipelines.embed", "Embed the text of several languages in one space (TI-LSA)."),
    "baseline": ("pipelines.baseline", "Join ready vectors of two languages by CCA or projection."),
    "evaluate lexicon": ("pipelines.evaluate.lexicon", "Precision against a dictionary."),
    "evaluate hubness": ("pipelines.evaluate.hubness", "The hubs in lists of neighbours."),
    "evaluate preference": ("pipelines.evaluate.preference", "Whether equal preference holds."),
    "evaluate similarity": ("pipelines.evaluate.similarity", "Correlation with people's ratings."),
    "evaluate parsing": ("pipelines.evaluate.parsing", "Cross-lingual dependency parsing."),
    "paper mixture": ("pipelines.paper.mixture", "HNN's Table 1 and Figures 1 to 3."),
    "paper grid": ("pipelines.paper.grid", "HNN's Tables 2 to 4 and Figure 4."),
    "paper triples": ("pipelines.paper.triples", "TI-LSA on subject-verb-object triples."),
    "run": ("pipelines.run", "Run any command from a YAML config."),
    "lookup": ("pipelines.lookup", "Print the translations of words from a saved model."),
    "export": ("pipelines.export", "Write a model for FAISS, MUSE or a spreadsheet."),
    "keygen": ("pipelines.keygen", "Write TLS keys and Dask settings for a cluster of your own."),
    "fetch": ("pipelines.fetch", "Download the fastText vectors and MUSE dictionaries."),
    "bench gpu": ("bench.gpu.command", "Check and time every GPU path, on random data."),
    "bench svd": ("bench.svd", "Time TI-LSA's Lanczos, beside SciPy and scikit-learn."),
    "bench products": ("bench.products", "Time counting, and TI-LSA's product by non-zeros."),
    "bench grow": ("bench.svd_growth", "Score embed --grow, beside LSA with Procrustes."),
    "bench embed": ("bench.svd_large", "Embed a million words of generated text."),
    "bench scaling": ("bench.scaling", "Measure how both engines scale, and project to GPUs."),
    "bench read": ("bench.read", "Time reading text vectors, beside gensim."),
    "bench accuracy": ("bench.accuracy", "Measure the precision of the defaults, part by part."),
    "bench retrieval": ("bench.retrieval", "Time exact retrieval beside NumPy, POT and FAISS."),
    "bench large": ("bench.large", "Compare exact and approximate retrieval on a large pair."),
    "bench million": ("bench.million", "Time approximate retrieval up to a million words."),
    "generate": ("pipelines.generate", "Write two synthetic languages with known translations."),
}

GROUPS = {
    "bench": "Measure speed, scaling and accuracy beside the peers.",
    "evaluate": "Score a lexicon or a set of vectors.",
    "paper": "Rerun an experiment of the two papers.",
}
