//! Branches and loops. They run on the host, and read their conditions there.

use tapegrad_tensor::{DType, Result, Tensor};

use super::operators;
use crate::format::require;
use crate::import::call::{Call, given};
use crate::{Port, Size};

operators! {
    "If" ("else_branch then_branch") => |call| {
        let branch = if call.number(0)? { "then_branch" } else { "else_branch" };
        call.run(given(call.graph(branch)?, branch)?, Vec::new())
    };
    "Loop" ("body") => |call| repeat(call);
    "Scan" ("body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions") => |call| {
        if call.version() < 9 { scan_batch(call) } else { scan(call, call.inputs_from(0)?) }
    };
}

/// Stacks what each turn gave. After no turns, the result has the dtype and the sizes that are `declared` for one.
fn stacked(turns: Vec<Tensor>, dim: i64, declared: Option<&Port>) -> Result<Tensor> {
    if !turns.is_empty() {
        return Tensor::stack(turns, dim);
    }
    let sizes = declared.and_then(|port| port.shape.as_ref()).into_iter().flatten();
    let sizes = sizes.map(|size| if let Size::Fixed(size) = *size { size } else { 0 });
    let dtype = declared.and_then(|port| port.dtype).unwrap_or(DType::F32);
    let empty = Tensor::zeros_with([0].into_iter().chain(sizes).collect::<Vec<_>>(), |o| o.dtype(dtype))?;
    if empty.dim() > 1 { empty.movedim(0, dim) } else { Ok(empty) }
}

fn repeat(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let body = given(call.graph("body")?, "body")?;
    let condition = call.value::<bool>(1)?;
    let most_turns = call.value::<i64>(0)?;
    let mut state = call.inputs_from(2)?;
    require!(body.outputs.len() > state.len(), "its body must give a condition and {} values", state.len());
    let mut collected = vec![Vec::new(); body.outputs.len() - 1 - state.len()];
    let mut goes_on = condition.unwrap_or(true);
    let mut turn = 0;
    while goes_on && most_turns.is_none_or(|most| turn < most) {
        let count = state.len();
        let mut outputs = call.run(body, [vec![Tensor::new(turn)?, Tensor::new(true)?], state].concat())?.into_iter();
        let next = outputs.next().expect("the outputs were counted");
        goes_on = (condition.is_none() && most_turns.is_some()) || next.item()?;
        state = outputs.by_ref().take(count).collect();
        collected.iter_mut().zip(outputs).for_each(|(turns, output)| turns.push(output));
        turn += 1;
    }
    let collected = collected.into_iter().zip(&body.declared[1 + state.len()..]);
    state.into_iter().map(Ok).chain(collected.map(|(turns, declared)| stacked(turns, 0, declared.as_ref()))).collect()
}

fn scan(call: &Call<'_>, mut state: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let body = given(call.graph("body")?, "body")?;
    let scanned = call.count("num_scan_inputs", None)? as usize;
    require!(scanned <= state.len() && state.len() - scanned <= body.outputs.len(), "its body does not fit its inputs");
    let setting = |name, index: usize| {
        call.ints(name).map(|values| values.and_then(|values| values.get(index).copied()).unwrap_or(0))
    };
    let mut sequences = Vec::new();
    for (index, input) in state.split_off(state.len() - scanned).iter().enumerate() {
        let input = input.movedim(setting("scan_input_axes", index)?, 0)?;
        sequences.push(if setting("scan_input_directions", index)? == 0 { input } else { input.flip(0)? });
    }
    let mut collected = vec![Vec::new(); body.outputs.len() - state.len()];
    for step in 0..sequences[0].size(0)? {
        let count = state.len();
        let slices = sequences.iter().map(|sequence| sequence.select(0, step)).collect::<Result<Vec<_>>>()?;
        state = call.run(body, [state, slices].concat())?;
        collected.iter_mut().zip(state.split_off(count)).for_each(|(steps, output)| steps.push(output));
    }
    for (index, mut steps) in collected.into_iter().enumerate() {
        if setting("scan_output_directions", index)? != 0 {
            steps.reverse();
        }
        state.push(stacked(steps, setting("scan_output_axes", index)?, body.declared[state.len()].as_ref())?);
    }
    Ok(state)
}

/// In operator set 8, every input has a batch dimension in front.
fn scan_batch(call: &Call<'_>) -> Result<Vec<Tensor>> {
    require!(call.unmoved(0).is_none(), "sequences of different lengths need operator set 9 or later");
    let inputs = call.inputs_from(1)?;
    let mut collected = vec![Vec::new(); call.output_count()];
    for item in 0..call.input(1)?.size(0)? {
        let outputs = scan(call, inputs.iter().map(|input| input.select(0, item)).collect::<Result<_>>()?)?;
        collected.iter_mut().zip(outputs).for_each(|(items, output)| items.push(output));
    }
    collected.into_iter().map(|items| stacked(items, 0, None)).collect()
}
