# TI-LSA paper: plain LSA of Spanish, from which both baselines start.
command: embed
corpus:
  - es=../../data/text/es.txt.xz
  - es=../../data/parallel/bible.es.txt.xz
  - es=../../data/parallel/libreoffice.es.txt.xz
  - es=../../data/parallel/news.es.txt.xz
  - es=../../data/parallel/tatoeba.es.txt.xz
preset: paper
rank: 300
out: ../../runs/papers/lsa-es
