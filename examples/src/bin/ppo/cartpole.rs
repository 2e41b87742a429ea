//! Barto, Sutton and Anderson's pole on a cart, with the limits of Gymnasium's `CartPole-v1`.

use tapegrad::prelude::*;

const GRAVITY: f32 = 9.8;
const POLE_MASS: f32 = 0.1;
const TOTAL_MASS: f32 = 1.1;
const HALF_LENGTH: f32 = 0.5;
const FORCE: f32 = 10.0;
const TICK: f32 = 0.02;
const MAX_STEPS: usize = 500;

/// Several games side by side. Each step earns 1, and a game that ends starts again.
pub(crate) struct Games {
    carts: Vec<Cart>,
    /// For each game that has ended, which of the carts it was played on and what it earned.
    pub(crate) returns: Vec<(usize, f64)>,
}

impl Games {
    pub(crate) fn new(count: usize) -> Result<Self> {
        Ok(Self { carts: (0..count).map(|_| Cart::new()).collect::<Result<_>>()?, returns: Vec::new() })
    }

    /// `[count, 4]`.
    pub(crate) fn observe(&self) -> Result<Tensor> {
        Tensor::new(Vec::from_iter(self.carts.iter().map(|cart| cart.state)))
    }

    /// Pushes each cart left (0) or right (1). The result has the `observation` that followed, whether the pole `fell`,
    /// and whether the game `ended` for that or any other reason.
    pub(crate) fn step(&mut self, actions: &Tensor) -> Result<Tree> {
        self.carts.iter_mut().zip(actions.to_vec::<i64>()?).for_each(|(cart, action)| cart.push(action == 1));
        let flags = |flag: fn(&Cart) -> bool| Tensor::new(Vec::from_iter(self.carts.iter().map(flag)));
        let outcome = tree! { observation: self.observe()?, fell: flags(Cart::fell)?, ended: flags(Cart::ended)? };
        for (index, cart) in self.carts.iter_mut().enumerate().filter(|(_, cart)| cart.ended()) {
            self.returns.push((index, cart.steps as f64));
            *cart = Cart::new()?;
        }
        Ok(outcome)
    }
}

struct Cart {
    /// The cart's position and speed, then the pole's angle and its rate.
    state: [f32; 4],
    steps: usize,
}

impl Cart {
    fn new() -> Result<Self> {
        let draws = Tensor::rand(4)?.to_vec::<f32>()?;
        Ok(Self { state: std::array::from_fn(|index| 0.1 * draws[index] - 0.05), steps: 0 })
    }

    fn push(&mut self, right: bool) {
        let [position, speed, angle, rate] = self.state;
        let ((sin, cos), share) = (angle.sin_cos(), POLE_MASS / TOTAL_MASS);
        let thrust = if right { FORCE } else { -FORCE } / TOTAL_MASS + share * HALF_LENGTH * rate * rate * sin;
        let turning = (GRAVITY * sin - cos * thrust) / (HALF_LENGTH * (4.0 / 3.0 - share * cos * cos));
        let acceleration = thrust - share * HALF_LENGTH * turning * cos;
        self.state = [position + TICK * speed, speed + TICK * acceleration, angle + TICK * rate, rate + TICK * turning];
        self.steps += 1;
    }

    fn fell(&self) -> bool {
        self.state[0].abs() > 2.4 || self.state[2].abs() > 12f32.to_radians()
    }

    fn ended(&self) -> bool {
        self.fell() || self.steps == MAX_STEPS
    }
}
