//! The flags of the examples that train in mixed precision and on several ranks.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tapegrad::distributed::{World, ZeroRedundancyOptimizer};
use tapegrad::optim::{GradScaler, Optimizer};
use tapegrad::{DType, Device, Result};

// Flatten this into a program's arguments. A doc comment here would replace the program's own in `--help`.
#[allow(missing_docs)]
#[derive(clap::Args)]
pub struct Scaling {
    /// The dtype of products in training; the weights stay in f32
    #[arg(long, default_value = "f32", value_parser = PossibleValuesParser::new(["f32", "bf16", "f16"]).map(dtype))]
    pub dtype: DType,
    /// Under mpirun, divide the optimizer's state among the ranks
    #[arg(long)]
    shard: bool,
    /// Under mpirun, how long a rank waits for the others before it fails
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    timeout: u64,
}

fn dtype(name: String) -> DType {
    *DType::ALL.iter().find(|dtype| dtype.to_string() == name).expect("the name is one of the possible values")
}

impl Scaling {
    /// Joins the job.
    pub fn world(&self) -> Result<World> {
        World::init_with(|o| o.timeout(Duration::from_secs(self.timeout)))
    }

    /// A scaler that is on for f16, the only dtype that needs one.
    pub fn scaler(&self) -> Result<GradScaler> {
        GradScaler::new_with(|o| o.enabled(self.dtype == DType::F16))
    }

    /// `optimizer`, sharded if that was asked for.
    pub fn optimizer(&self, world: &World, optimizer: impl Optimizer + 'static) -> Result<Box<dyn Optimizer>> {
        Ok(if self.shard { Box::new(ZeroRedundancyOptimizer::new(world, optimizer)?) } else { Box::new(optimizer) })
    }
}

/// The device that was asked for, but among several ranks each takes a GPU of its own.
pub fn device_of_rank(asked: &Device, world: &World) -> Result<Device> {
    if asked.is_cuda() && world.size() > 1 { Device::cuda(world.local_rank()) } else { Ok(asked.clone()) }
}
