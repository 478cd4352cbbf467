# TI-LSA paper: plain LSA of English, from which both baselines start.
command: embed
corpus:
  - en=../../data/text/en.txt.xz
  - en=../../data/parallel/bible.en.txt.xz
  - en=../../data/parallel/libreoffice.en.txt.xz
  - en=../../data/parallel/news.en.txt.xz
  - en=../../data/parallel/tatoeba.en.txt.xz
preset: paper
rank: 300
out: ../../runs/papers/lsa-en
