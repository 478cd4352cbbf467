# Similarity between English and Spanish words, which the TI-LSA paper did not measure. The two LSA
# spaces are unrelated, and serve as a control. Needs the same runs as tilsa-table1.yaml.
command: evaluate similarity
sets:
  - ../../data/wordsim/en-es-SEMEVAL17.txt
vectors:
  LSA: ../../runs/papers/lsa-en/en.vec,../../runs/papers/lsa-es/es.vec
  CCA: ../../runs/papers/cca/en.vec,../../runs/papers/cca/es.vec
  Projection: ../../runs/papers/projection/en.vec,../../runs/papers/projection/es.vec
  TI-LSA: ../../runs/papers/tilsa/en.vec,../../runs/papers/tilsa/es.vec
out: ../../runs/papers/tilsa-cross-lingual
