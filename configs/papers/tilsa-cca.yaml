# TI-LSA paper: the CCA baseline. Run tilsa-lsa-en.yaml and tilsa-lsa-es.yaml first.
command: baseline
method: cca
vectors:
  en: ../../runs/papers/lsa-en/en.vec
  es: ../../runs/papers/lsa-es/es.vec
parallel:
  - en-es=../../data/parallel/bible.en.txt.xz,../../data/parallel/bible.es.txt.xz
  - en-es=../../data/parallel/libreoffice.en.txt.xz,../../data/parallel/libreoffice.es.txt.xz
  - en-es=../../data/parallel/news.en.txt.xz,../../data/parallel/news.es.txt.xz
  - en-es=../../data/parallel/tatoeba.en.txt.xz,../../data/parallel/tatoeba.es.txt.xz
dictionary:
  en-es: ../../data/muse/en-es.txt.xz
out: ../../runs/papers/cca
