# TI-LSA paper: its own method, on English and Spanish. The manual describes the data.
command: embed
corpus:
  - en=../../data/text/en.txt.xz
  - en=../../data/parallel/bible.en.txt.xz
  - en=../../data/parallel/libreoffice.en.txt.xz
  - en=../../data/parallel/news.en.txt.xz
  - en=../../data/parallel/tatoeba.en.txt.xz
  - es=../../data/text/es.txt.xz
  - es=../../data/parallel/bible.es.txt.xz
  - es=../../data/parallel/libreoffice.es.txt.xz
  - es=../../data/parallel/news.es.txt.xz
  - es=../../data/parallel/tatoeba.es.txt.xz
parallel:
  - en-es=../../data/parallel/bible.en.txt.xz,../../data/parallel/bible.es.txt.xz
  - en-es=../../data/parallel/libreoffice.en.txt.xz,../../data/parallel/libreoffice.es.txt.xz
  - en-es=../../data/parallel/news.en.txt.xz,../../data/parallel/news.es.txt.xz
  - en-es=../../data/parallel/tatoeba.en.txt.xz,../../data/parallel/tatoeba.es.txt.xz
dictionary:
  en-es: ../../data/muse/en-es.txt.xz
preset: paper
rank: 300
out: ../../runs/papers/tilsa
