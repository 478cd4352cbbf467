# English to Spanish over 200,000 words a side, with a worker on each GPU of this machine.
# The data: hnn-dist fetch en es --max-words 200000 --cache data
command: translate
source: ../data/downloads/wiki.en.200000.vec
target: ../data/downloads/wiki.es.200000.vec
train: ../data/downloads/en-es.0-5000.txt
test: ../data/downloads/en-es.5000-6500.txt
max-words: 200000
device: cuda
out: ../runs/multi-gpu
