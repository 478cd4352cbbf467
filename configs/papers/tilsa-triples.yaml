# TI-LSA paper, section 5: a tensor of the subjects, verbs and objects in treebanks.
command: paper triples
triples:
  - en=../../data/ud/en_ewt-ud-dev.conllu.xz
  - en=../../data/ud/en_ewt-ud-test.conllu.xz
  - en=../../data/ud/en_ewt-ud-train.conllu.xz
  - es=../../data/ud/es_gsd-ud-dev.conllu.xz
  - es=../../data/ud/es_gsd-ud-test.conllu.xz
  - es=../../data/ud/es_pud-ud-test.conllu.xz
dictionary:
  - en-es=../../data/muse/en-es.txt.xz
  - en-es=../../data/freedict/en-es.txt.xz
  - es-en=../../data/freedict/es-en.txt.xz
rank: 30
out: ../../runs/papers/tilsa-triples
