//! Learns to balance a pole by proximal policy optimisation, with rollouts held in trees.

mod cartpole;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use clap::Parser;
use tapegrad::SummaryWriter;
use tapegrad::nn::distributions::Categorical;
use tapegrad::prelude::*;
use tapegrad_examples::{Plot, Setup, progress, save_plots};

use self::cartpole::Games;

const GAMES: usize = 16;
const ROLLOUT_STEPS: usize = 64;
const EPOCHS: usize = 8;
const BATCH_SIZE: usize = 256;
const LR: f64 = 2e-3;
const DISCOUNT: f64 = 0.98;
/// How slowly an advantage hands over from the rewards that came to the critic's estimates.
const LAMBDA: f64 = 0.9;
/// The reward of a step, scaled so that values are near 1.
const REWARD: f64 = 0.1;
const CLIP: f64 = 0.2;

/// Learns CartPole, whose best return is 500, by proximal policy optimisation.
#[derive(Parser)]
struct Arguments {
    /// Rollouts to learn from, each of 1,024 moves
    #[arg(long, default_value = "80")]
    rollouts: NonZeroUsize,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Module)]
struct Agent {
    actor: nn::Sequential,
    critic: nn::Sequential,
    device: Device,
}

impl Agent {
    fn new(device: &Device) -> Result<Self> {
        let linear = nn::Linear::new;
        let tanh = nn::Tanh::new;
        let net =
            |outputs| nn::sequential![linear(4, 64)?, tanh(), linear(64, 64)?, tanh(), linear(64, outputs)?].to(device);
        Ok(Self { actor: net(2)?, critic: net(1)?, device: device.clone() })
    }

    fn policy(&self, observation: &Tensor) -> Result<Categorical> {
        Categorical::from_logits(observation.apply(&self.actor)?)
    }

    fn value(&self, observation: &Tensor) -> Result<Tensor> {
        observation.apply(&self.critic)?.squeeze(-1)
    }

    /// Makes one move in each game, and returns all that happened.
    fn play(&self, games: &mut Games) -> Result<Tree> {
        let observation = games.observe()?.to(&self.device)?;
        let policy = self.policy(&observation)?;
        let action = policy.sample(())?;
        let next = games.step(&action)?.to(&self.device)?;
        Ok(tree! { observation: observation, log_prob: policy.log_prob(&action)?, action: action, next: next })
    }

    /// Plays on, and returns one row per move, with its `advantage` and the critic's `target`.
    fn roll_out(&self, games: &mut Games) -> Result<Tree> {
        let mut moves = (0..ROLLOUT_STEPS).map(|_| self.play(games)).collect::<Result<Vec<_>>>()?;
        let mut advantage = moves[0]["log_prob"].zeros_like()?;
        for step in moves.iter_mut().rev() {
            // A game that only ran out of time would have gone on earning.
            let future = self.value(&step["next.observation"])?.masked_fill(&step["next.fell"], 0)?;
            let value = self.value(&step["observation"])?;
            let surprise = future.mul(DISCOUNT)?.add(REWARD)?.sub(&value)?;
            advantage = advantage.masked_fill(&step["next.ended"], 0)?.mul(DISCOUNT * LAMBDA)?.add(surprise)?;
            step.insert("target", advantage.add(value)?);
            step.insert("advantage", &advantage);
        }
        Tree::cat(moves, 0)
    }

    fn loss(&self, batch: &Tree) -> Result<Tensor> {
        let observation = &batch["observation"];
        let advantage = &batch["advantage"];
        let advantage = advantage.sub(advantage.mean(..)?)?.div(advantage.std(..)?.add(1e-8)?)?;
        let ratio = self.policy(observation)?.log_prob(&batch["action"])?.sub(&batch["log_prob"])?.exp()?;
        let gain = ratio.mul(&advantage)?.minimum(ratio.clamp(1.0 - CLIP, 1.0 + CLIP)?.mul(&advantage)?)?;
        self.value(observation)?.mse_loss(&batch["target"])?.sub(gain.mean(..)?)
    }

    /// The mean return of new games. Only each cart's first counts, or short games would count more often.
    fn evaluate(&self, count: usize) -> Result<f64> {
        let mut games = Games::new(count)?;
        let mut firsts = BTreeMap::new();
        while firsts.len() < count {
            let _ = self.play(&mut games)?;
            for (cart, earned) in games.returns.drain(..) {
                firsts.entry(cart).or_insert(earned);
            }
        }
        Ok(firsts.values().sum::<f64>() / count as f64)
    }
}

fn main() -> Result<()> {
    let Arguments { rollouts, setup } = Arguments::parse();
    let out = setup.start("ppo")?;
    let rollouts = rollouts.get();
    let agent = Agent::new(&setup.device)?;
    let mut games = Games::new(GAMES)?;
    let mut optimizer = optim::Adam::new(agent.parameters(), LR)?;
    let schedule = optim::Schedule::linear(LR, 0.0, rollouts)?;

    let log = SummaryWriter::new(&*out)?;
    let bar = progress("training", rollouts);
    let mut curve = Vec::new();
    for index in bar.wrap_iter(0..rollouts) {
        let rollout = no_grad(|| agent.roll_out(&mut games))?;
        optimizer.follow(&schedule, index)?;
        for _ in 0..EPOCHS {
            for rows in Tensor::randperm(GAMES * ROLLOUT_STEPS)?.to(&setup.device)?.split(BATCH_SIZE, 0)? {
                let mut gradients = agent.loss(&rollout.index_select(0, rows)?)?.backward()?;
                optim::clip_grad_norm(&mut gradients, optimizer.parameters(), 0.5)?;
                optimizer.step(&gradients)?;
            }
        }
        for (_, earned) in games.returns.drain(..) {
            log.add_scalar("return", earned, curve.len())?;
            curve.push((index as f64, earned));
            bar.set_message(format!("return {earned}"));
        }
    }

    save_plots(out.join("returns.svg"), &[Plot::new("Return", "rollout").dots("games", curve)])?;
    println!("wrote {}", out.join("returns.svg").display());
    println!("mean return of 100 games {:.1}", no_grad(|| agent.evaluate(100))?);
    Ok(())
}
