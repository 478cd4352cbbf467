# The design of the HNN paper's Tables 3 and 4 and Figure 4, on smaller vectors than its own.
# The paper's retrieval settings, but with centred unit vectors. docs/papers.md describes the data.
command: paper grid
vectors:
  en: ../../data/vectors/en.vec.gz
  es: ../../data/vectors/es.vec.gz
  fr: ../../data/vectors/fr.vec.gz
  pt: ../../data/vectors/pt.vec.gz
  de: ../../data/vectors/de.vec.gz
train: ../../data/muse/{pair}.0-5000.txt
test: ../../data/muse/{pair}.txt.xz
preset: paper
normalize: unit,center,unit
out: ../../runs/papers/hnn-grid
