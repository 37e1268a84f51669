# The default's ten learners, made small: for a first look at a file, or a test of a cluster.
learner: {width: 32, hidden: 64, history: 64, views: 32, negatives: 64, epochs: 4}
members:
  gaussian-1: {prior: gaussian, depth: 1}
  laplace-1: {prior: laplace, depth: 1, half_lives: [0.5, 8, 1000]}
  mixture-1: {prior: mixture, depth: 1, half_lives: [2, 32], horizon: 2}
  gaussian-2: {prior: gaussian, depth: 2, half_lives: [1, 8]}
  laplace-2: {prior: laplace, depth: 2, half_lives: [2, 16], horizon: 1}
  mixture-2: {prior: mixture, depth: 2, half_lives: [0.5, 4]}
  gaussian-0: {prior: gaussian, depth: 0, half_lives: [1, 6], horizon: 4}
  laplace-0: {prior: laplace, depth: 0, half_lives: [0.5, 3]}
  mixture-0: {prior: mixture, depth: 0, half_lives: [1, 16]}
  gaussian-3: {prior: gaussian, depth: 3, half_lives: [1, 12]}
  ease: {kind: ease}
  als: {kind: als, factors: 64, epochs: 3}
  tfidf: {kind: tfidf}
  features: {kind: features}
  trend: {kind: trend}
  lift: {kind: lift}
  context: {kind: context}
  repeat: {kind: repeat}
  exposure: {kind: exposure}
stack: {steps: 150, max_rows: 5000, retrieved: 16, sampled: 48, shortlist: 100, timed: 1000}
evaluation: {max_rows: 10000, catalogue_rows: 5000}
