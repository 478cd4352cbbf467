# English to Spanish over 50,000 words a side, on the cores of one machine.
# The data: hnn-dist fetch en es --max-words 50000 --cache data
command: translate
source: ../data/downloads/wiki.en.50000.vec
target: ../data/downloads/wiki.es.50000.vec
train: ../data/downloads/en-es.0-5000.txt
test: ../data/downloads/en-es.5000-6500.txt
max-words: 50000
memory: 2GB
out: ../runs/laptop
