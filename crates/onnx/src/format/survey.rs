//! Measures a file before it is parsed. Two bytes can stand for a message of hundreds, so a small file could fill any
//! memory.

use prost::encoding::{WireType, decode_key, decode_varint};
use tapegrad_tensor::Result;

use super::{proto, refuse, require};

/// The memory that a model may take beside the values of its tensors. A graph of 100,000 nodes takes about a fifth.
const MOST_MEMORY: usize = 256 << 20;
/// The most messages around another. A graph within a node takes three.
const MOST_DEPTH: usize = 96;

#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    /// A string, or a message that holds no lists.
    Leaf,
    /// Packed integers, each of which may be one byte and take eight.
    Integers,
}

impl Kind {
    /// What the length-delimited field with this number holds.
    fn of_field(self, number: u32) -> Self {
        use Kind::*;
        match (self, number) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Function, 7) | (Graph, 1) => Node,
            (Function, 11) | (Node, 5) => Attribute,
            (Graph, 5) | (Attribute, 5) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Attribute, 8) | (Tensor, 1) => Integers,
            _ => Leaf,
        }
    }

    /// The memory of one such field of `len` bytes. Room in a list that grows is counted twice.
    fn memory(self, len: usize) -> usize {
        2 * match self {
            Self::Function => size_of::<proto::Function>(),
            Self::Graph => size_of::<proto::Graph>(),
            Self::Node => size_of::<proto::Node>(),
            Self::Attribute => size_of::<proto::Attribute>(),
            Self::Tensor => size_of::<proto::Tensor>(),
            Self::ValueInfo => size_of::<proto::ValueInfo>(),
            Self::Integers => len.min(MOST_MEMORY) * size_of::<i32>(),
            _ => size_of::<proto::Entry>(),
        }
    }
}

/// Fails if the model is nested too deep, would take too much memory, or is no Protocol Buffers message.
pub(super) fn check(bytes: &[u8]) -> Result<()> {
    walk(bytes, Kind::Model, 0, &mut 0)
}

fn walk(mut bytes: &[u8], kind: Kind, depth: usize, memory: &mut usize) -> Result<()> {
    const DAMAGED: &str = "it is not an ONNX model, or is cut short or damaged";

    require!(depth <= MOST_DEPTH, "its graphs are nested over {} deep", MOST_DEPTH / 3);
    while !bytes.is_empty() {
        let Ok((number, wire_type)) = decode_key(&mut bytes) else { refuse!("{DAMAGED}") };
        let len = match wire_type {
            WireType::Varint => decode_varint(&mut bytes).ok().map(|_| 0),
            WireType::ThirtyTwoBit => Some(4),
            WireType::SixtyFourBit => Some(8),
            WireType::LengthDelimited => decode_varint(&mut bytes).ok().and_then(|len| usize::try_from(len).ok()),
            WireType::StartGroup | WireType::EndGroup => None,
        };
        let Some(contents) = len.and_then(|len| bytes.split_off(..len)) else { refuse!("{DAMAGED}") };
        if wire_type == WireType::LengthDelimited {
            let inner = kind.of_field(number);
            *memory += inner.memory(contents.len());
            require!(*memory <= MOST_MEMORY, "its graph would take over {} MiB, beside its weights", MOST_MEMORY >> 20);
            if !matches!(inner, Kind::Leaf | Kind::Integers) {
                walk(contents, inner, depth + 1, memory)?;
            }
        }
    }
    Ok(())
}
