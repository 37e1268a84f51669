# For sparser ratings without times, such as Anime. The classical members make these lists.
trials: 15
validation_users: 3000
search:
  learner:
    learning_rate: {low: 0.004, high: 0.02, log: true}
    dropout: {low: 0.0, high: 0.5}
    hidden_share: {low: 0.2, high: 0.8}
    damping: {low: 0.1, high: 0.6}
  ease: &ease
    l2: {low: 30.0, high: 2000.0, log: true}
    damping: {low: 0.0, high: 0.7}
  ease-light: *ease
  als:
    l2: {low: 10.0, high: 300.0, log: true}
    confidence: {low: 1.0, high: 40.0, log: true}
  neighbours: &neighbours
    neighbours: {low: 20, high: 500, log: true}
  nearest: *neighbours
  stack:
    penalty: {low: 0.1, high: 10.0, log: true}
    depth: [1, 2]
    hidden: [16, 32, 64]
