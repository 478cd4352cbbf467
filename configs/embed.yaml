# One space from an English and a Spanish corpus of your own, a sentence on each line.
# The dictionary: hnn-dist fetch en es --only dictionaries --cache data
command: embed
corpus:
  en: ../data/en.txt
  es: ../data/es.txt
dictionary:
  en-es: ../data/downloads/en-es.txt
rank: 300
out: ../runs/embed
