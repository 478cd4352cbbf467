# English to German over a million words a side, exactly. Submit it with a script of jobs/.
# The data: hnn-dist fetch en de --max-words 1000000 --cache data
command: translate
source: ../data/downloads/wiki.en.1000000.vec
target: ../data/downloads/wiki.de.1000000.vec
train: ../data/downloads/en-de.0-5000.txt
test: ../data/downloads/en-de.5000-6500.txt
max-words: 1000000
cache: ../data # on the shared file system, where the workers can read the parsed vectors
out: ../runs/million-words
