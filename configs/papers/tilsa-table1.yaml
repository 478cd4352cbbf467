# TI-LSA paper, Table 1. Run tilsa-joint.yaml, tilsa-cca.yaml and tilsa-projection.yaml first.
command: evaluate parsing
train: ../../data/ud/en_ewt-ud-train.conllu.xz
dev: ../../data/ud/en_ewt-ud-dev.conllu.xz
test:
  - ../../data/ud/es_gsd-ud-test.conllu.xz
  - ../../data/ud/es_pud-ud-test.conllu.xz
vectors:
  CCA: ../../runs/papers/cca/en.vec,../../runs/papers/cca/es.vec
  Projection: ../../runs/papers/projection/en.vec,../../runs/papers/projection/es.vec
  TI-LSA: ../../runs/papers/tilsa/en.vec,../../runs/papers/tilsa/es.vec
seeds: 3
out: ../../runs/papers/tilsa-table1
