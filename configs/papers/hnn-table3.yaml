# HNN paper, Tables 3 and 4 and Figure 4. Not yet rerun by this project. The data, for each of the
# 30 ordered pairs of these languages (or for some, with --pair):
#   hnn-dist fetch en es --max-words 500000 --cache data
command: paper grid
vectors:
  en: ../../data/downloads/wiki.en.500000.vec
  es: ../../data/downloads/wiki.es.500000.vec
  fr: ../../data/downloads/wiki.fr.500000.vec
  it: ../../data/downloads/wiki.it.500000.vec
  pt: ../../data/downloads/wiki.pt.500000.vec
  de: ../../data/downloads/wiki.de.500000.vec
train: ../../data/downloads/{pair}.0-5000.txt
test: ../../data/downloads/{pair}.txt
preset: paper
published: table3
out: ../../runs/papers/hnn-table3
