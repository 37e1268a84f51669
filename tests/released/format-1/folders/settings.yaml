learner:
  width: 8
  hidden: 8
  history: 12
  negatives: 16
  epochs: 2
  precision: fp32
members:
  recency:
    prior: gaussian
  recurrent:
    prior: laplace
    encoder: recurrent
    depth: 0
    attention: batch
  row:
    prior: mixture
    encoder: row
    width: 8
    views: 2
  ease:
    kind: ease
  als:
    kind: als
    factors: 4
    epochs: 2
  nearest:
    kind: neighbours
    power: 4
    neighbours: 10
  cdl:
    kind: cdl
    factors: 4
    hidden:
    - 8
    epochs: 2
  lda:
    kind: lda
    factors: 4
    epochs: 2
  tfidf:
    kind: tfidf
stack:
  steps: 20
  hidden: 8
  retrieved: 2
  sampled: 4
  shortlist: 12
