# HNN paper, Table 2. Not yet rerun by this project. The data, for en es, es en, en fr and fr en:
#   hnn-dist fetch en es --max-words 200000 --cache data
command: paper grid
vectors:
  en: ../../data/downloads/wiki.en.200000.vec
  es: ../../data/downloads/wiki.es.200000.vec
  fr: ../../data/downloads/wiki.fr.200000.vec
pair: [en-es, es-en, en-fr, fr-en]
train: ../../data/downloads/{pair}.0-5000.txt
test: ../../data/downloads/{pair}.5000-6500.txt
preset: paper
published: table2
out: ../../runs/papers/hnn-table2
