//! Layers that are spread over the ranks.

use tapegrad_autograd::Autograd;
use tapegrad_nn::{self as nn, Forward, Module};
use tapegrad_tensor::{Result, Tensor, manual_seed};
use tapegrad_train::distributed::{DataParallel, SyncBatchNorm, World};

use super::assert_close;

pub(super) fn a_synchronised_batch_norm_is_that_of_the_whole_batch(world: &World) -> Result<()> {
    manual_seed(0);
    let whole = nn::sequential![nn::Conv2d::new(2, 3, 1)?, nn::BatchNorm2d::new(3)?, nn::Tanh::new()];
    let mut net = whole.clone();
    SyncBatchNorm::convert(world, &mut net)?;
    // The ranks have unequal shares, and a mean far from zero.
    let bounds = [0, 1, 4, 6, 11];
    let x = Tensor::randn([bounds[world.size()], 2, 3, 2])?.add(5)?;
    let rows = bounds[world.rank()]..bounds[world.rank() + 1];
    let own = x.slice(0, rows.clone())?;

    let expected = whole.named_gradients(&whole.forward(&x)?.mse_loss(0.5)?.backward()?);
    let gradients = DataParallel::new(world, &net)?.backward(&net.forward(&own)?.mse_loss(0.5)?, rows.len())?;
    net.named_gradients(&gradients).leaves().zip(expected.leaves()).for_each(|(a, b)| assert_close(a, b));
    net.state_dict()?.leaves().zip(whole.state_dict()?.leaves()).for_each(|(a, b)| assert_close(a, b));

    let (layer, plain) = (SyncBatchNorm::new(world, 2)?, nn::BatchNorm2d::new(2)?);
    assert_close(&layer.forward(&own)?, &plain.forward(&x)?.slice(0, rows)?);
    assert!(layer.state_dict()?.paths().eq(plain.state_dict()?.paths()));
    layer.eval();
    plain.eval();
    if world.rank() == 0 {
        assert_close(&layer.forward(&own)?, &plain.forward(&own)?);
    }
    Ok(())
}

/// The block of the manual's section on tensor parallelism. The weights are this rank's heads and hidden features.
fn block(world: &World, x: &Tensor, [qkv, out, up, down]: &[Tensor; 4]) -> Result<Tensor> {
    let heads = world.all_gather(x.layer_norm([8])?)?.linear(qkv)?.unflatten(2, (-1, 3, 2))?;
    let [q, k, v] = heads.permute([3, 0, 2, 1, 4])?.unbind_array(0)?;
    let mixed = q.scaled_dot_product_attention(k, v)?.transpose(1, 2)?.flatten(2, 3)?;
    let x = x.add(world.reduce_scatter(mixed.linear(out)?)?)?;
    x.add(world.reduce_scatter(world.all_gather(x.layer_norm([8])?)?.linear(up)?.gelu()?.linear(down)?)?)
}

pub(super) fn a_block_that_is_split_by_heads_has_the_whole_ones_gradients(world: &World) -> Result<()> {
    manual_seed(0);
    let own = |whole: &Tensor, dim: usize| whole.detach().chunk(world.size(), dim).unwrap().swap_remove(world.rank());
    let x = Tensor::randn([12, 5, 8])?;
    let wholes = [[72, 8], [8, 24], [12, 8], [8, 12]]
        .map(|shape| (Tensor::randn(shape).unwrap() * 0.2).requires_grad().unwrap());
    let parts = std::array::from_fn(|index| own(&wholes[index], index % 2).requires_grad().unwrap());

    let expected = block(&World::alone(), &x, &wholes)?.square()?.mean(..)?.backward()?;
    let found = block(world, &own(&x, 0), &parts)?.square()?.mean(..)?.div(world.size())?.backward()?;
    for (index, (part, whole)) in parts.iter().zip(&wholes).enumerate() {
        assert_close(&found.wrt(part)?, &own(&expected.wrt(whole)?, index % 2));
    }
    Ok(())
}
