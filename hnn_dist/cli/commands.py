"""The table of commands.

A command is a module with an ``Options`` dataclass, whose docstring is its help, and a function
``run(options)`` that prints its results. It may have a ``forecast(options)``, for a dry run.
Modules are imported on use, to keep start-up short.
"""

from importlib.util import find_spec

# name: (module, summary). Two words make a subcommand.
COMMANDS: dict[str, tuple[str, str]] = {
    "demo": ("commands.demo", "Translate English to German on bundled data, offline."),
    "translate": ("commands.translate", "Induce a ranked dictionary from two sets of vectors."),
    "compare": ("commands.compare", "Run all four methods, and report precision and hubs."),
    "embed": ("commands.embed", "Embed the text of several languages in one space (TI-LSA)."),
    "align": ("commands.align", "Map ready vectors of several languages into one space."),
    "baseline": (
        "studies.papers.baseline",
        "Join ready vectors of two languages by CCA or projection.",
    ),
    "evaluate lexicon": ("commands.evaluate.lexicon", "Precision against a dictionary."),
    "evaluate hubness": ("commands.evaluate.hubness", "The hubs in lists of neighbours."),
    "evaluate preference": ("commands.evaluate.preference", "Whether equal preference holds."),
    "evaluate similarity": ("commands.evaluate.similarity", "Correlation with people's ratings."),
    "evaluate parsing": ("studies.parsing.command", "Cross-lingual dependency parsing."),
    "paper mixture": ("studies.papers.mixture", "HNN's Table 1 and Figures 1 to 3."),
    "paper grid": ("studies.papers.grid", "HNN's Tables 2 to 4 and Figure 4."),
    "paper triples": ("studies.papers.triples", "TI-LSA on subject-verb-object triples."),
    "run": ("cli.run", "Run any command from a YAML config."),
    "lookup": ("commands.lookup", "Print the translations or neighbours of words."),
    "encode": ("commands.encode", "Turn lines of text into vectors of a space."),
    "fold": ("commands.fold", "Add the new words of new text to a space."),
    "search": ("commands.search", "Use a model on new sources or targets, or in reverse."),
    "diff": ("commands.diff", "List the translations that changed between two runs."),
    "export": ("commands.export", "Write a model for FAISS, MUSE, gensim or a spreadsheet."),
    "keygen": ("commands.keygen", "Write TLS keys and Dask settings for a cluster of your own."),
    "fetch": ("commands.fetch", "Download the fastText vectors and MUSE dictionaries."),
    "bench gpu": ("studies.bench.gpu.command", "Check and time every GPU path, on random data."),
    "bench svd": ("studies.bench.svd", "Time TI-LSA's Lanczos, beside SciPy and scikit-learn."),
    "bench products": (
        "studies.bench.products",
        "Time counting, and TI-LSA's product by non-zeros.",
    ),
    "bench grow": ("studies.bench.svd_growth", "Score embed --grow, beside LSA with Procrustes."),
    "bench embed": ("studies.bench.svd_large", "Embed a million words of generated text."),
    "bench scaling": (
        "studies.bench.scaling",
        "Measure how both engines scale, and project to GPUs.",
    ),
    "bench read": ("studies.bench.read", "Time reading text vectors, beside gensim."),
    "bench accuracy": (
        "studies.bench.accuracy",
        "Measure the precision of the defaults, part by part.",
    ),
    "bench retrieval": (
        "studies.bench.retrieval",
        "Time exact retrieval beside NumPy, POT and FAISS.",
    ),
    "bench mining": ("studies.bench.mining", "Score --no-match beside the ratio margin."),
    "bench sweeps": ("studies.bench.sweeps", "Count the sweeps of the solve and the search."),
    "bench large": (
        "studies.bench.large",
        "Compare exact and approximate retrieval on a large pair.",
    ),
    "bench million": ("studies.bench.million", "Time approximate retrieval up to a million words."),
    "generate": (
        "studies.synthetic.generate",
        "Write two synthetic languages with known translations.",
    ),
}

GROUPS = {
    "bench": "Measure speed, scaling and accuracy beside the peers.",
    "evaluate": "Score a lexicon or a set of vectors.",
    "paper": "Rerun an experiment of the two papers.",
}

if not find_spec("hnn_dist.studies"):
    COMMANDS = {name: each for name, each in COMMANDS.items() if not each[0].startswith("studies")}
    GROUPS = {"evaluate": GROUPS["evaluate"]}
