# TI-LSA paper, Table 2. Run tilsa-joint.yaml and tilsa-cca.yaml first.
command: evaluate similarity
sets:
  - ../../data/wordsim/EN-MC-30.txt
  - ../../data/wordsim/EN-MEN-TR-3k.txt
  - ../../data/wordsim/EN-MTurk-287.txt
  - ../../data/wordsim/EN-MTurk-771.txt
  - ../../data/wordsim/EN-RG-65.txt
  - ../../data/wordsim/EN-RW-STANFORD.txt
  - ../../data/wordsim/EN-SIMLEX-999.txt
  - ../../data/wordsim/EN-SimVerb-3500.txt
  - ../../data/wordsim/EN-VERB-143.txt
  - ../../data/wordsim/EN-WS-353-ALL.txt
  - ../../data/wordsim/EN-WS-353-REL.txt
  - ../../data/wordsim/EN-WS-353-SIM.txt
  - ../../data/wordsim/EN-YP-130.txt
vectors:
  LSA: ../../runs/papers/lsa-en/en.vec
  CCA: ../../runs/papers/cca/en.vec
  TI-LSA: ../../runs/papers/tilsa/en.vec
out: ../../runs/papers/tilsa-table2
