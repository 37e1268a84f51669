# Ten different Bayesian learners, five cheap classical members, and others that join when the data
# has an order, dates, repeats, dislikes, text, features or context. What is not set here follows
# the data: see docs/settings.md.
members:
  gaussian-1: {prior: gaussian, depth: 1}
  laplace-1: {prior: laplace, depth: 1, half_lives: [0.5, 8, 1000], damping: 0.4}
  mixture-1: {prior: mixture, depth: 1, half_lives: [2, 32], horizon: 2}
  gaussian-2: {prior: gaussian, depth: 2, half_lives: [4, 32, 1000], horizon: 8}
  laplace-2: {prior: laplace, depth: 2, half_lives: [1, 8], damping: 0.25}
  mixture-2: {prior: mixture, depth: 2, half_lives: [0.5, 4, 32], damping: 0.25}
  gaussian-0: {prior: gaussian, depth: 0, half_lives: [2, 16, 1000], horizon: 16, damping: 0.3}
  laplace-0: {prior: laplace, depth: 0, half_lives: [0.5, 3], damping: 0.25}
  mixture-0: {prior: mixture, depth: 0, encoder: row, hidden_share: 0.3}
  gaussian-3: {prior: gaussian, depth: 3, half_lives: [1, 12], damping: 0.35}
  transitions: {kind: transitions}
  ease: {kind: ease}
  ease-light: {kind: ease, l2: 100, damping: 0.5}  # weaker in the tail, sharper at the top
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
