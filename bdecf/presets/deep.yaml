# Spends more for the best lists: two learners with attention, two with fading sums, and the classical
# members. Their sizes and epochs follow the data: see docs/settings.md.
learner: {deep: true}
members:
  gaussian-1: {prior: gaussian, depth: 1, head: none}
  laplace-1: {prior: laplace, depth: 1, head: none, damping: 0.4}
  mixture-1: {prior: mixture, depth: 1, half_lives: [0.5, 4, 32], blocks: 0}
  gaussian-0: {prior: gaussian, depth: 0, half_lives: [1, 6, 1000], blocks: 0, horizon: 2}
  transitions: {kind: transitions}
  ease: {kind: ease}
  ease-light: {kind: ease, l2: 100, damping: 0.5}
  als: {kind: als}
  neighbours: {kind: neighbours}
  nearest: {kind: neighbours, power: 4}
  cdl: {kind: cdl}
  tfidf: {kind: tfidf}
  features: {kind: features}
  trend: {kind: trend}
  lift: {kind: lift}
  context: {kind: context}
  repeat: {kind: repeat}
  exposure: {kind: exposure}
# No member learns from the rows that are hidden for the stack, and of short rows they are a large part.
stack: {max_rows: 6000}
