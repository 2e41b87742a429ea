//! The element-wise ops: for each, its name, its dtype rule, its operands and the kinds of number that it takes.

use crate::DType;

/// How an op's dtypes follow from the promoted dtype of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// It is computed in, and gives, the promoted dtype.
    Same,
    /// As `Same`, but booleans are refused.
    Numeric,
    /// As `Same`, but integers and booleans become floats first.
    Float,
    /// It is computed in the promoted dtype and gives booleans.
    Test,
    /// As `Same`, but the first operand is a boolean that takes no part in promotion.
    Select,
}

impl Op {
    /// The dtype of the result, when the op is computed in `dtype`.
    #[inline]
    pub fn output(self, dtype: DType) -> DType {
        if self.rule() == Rule::Test { DType::Bool } else { dtype }
    }

    /// Whether a zero in the last operand is an error for integers.
    pub fn divides(self) -> bool {
        matches!(self, Op::FloorDivide | Op::TruncDivide | Op::Remainder | Op::Fmod)
    }
}

macro_rules! table {
    ($($(#[$doc:meta])* $op:ident $name:literal $rule:ident ($($operand:ident),*) [$($kind:ident),*])*) => {
        /// An element-wise op.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $(#[doc = concat!("`", $name, stringify!(($($operand),*)), "`.")] $(#[$doc])* $op,)*
        }

        impl Op {
            /// Every op.
            pub const ALL: &[Op] = &[$(Op::$op),*];

            /// PyTorch's name for it.
            #[inline]
            pub fn name(self) -> &'static str {
                match self { $(Op::$op => $name,)* }
            }

            /// How its dtypes are chosen.
            #[inline]
            pub fn rule(self) -> Rule {
                match self { $(Op::$op => Rule::$rule,)* }
            }

            /// How many operands it takes.
            pub fn arity(self) -> usize {
                match self { $(Op::$op => [$(stringify!($operand)),*].len(),)* }
            }

            /// Whether it can be computed in `dtype`.
            #[inline]
            pub const fn accepts(self, dtype: DType) -> bool {
                let (rule, kinds) = match self { $(Op::$op => (Rule::$rule, 0 $(| table!(@bit $kind))*),)* };
                let kind = match dtype {
                    DType::Bool if matches!(rule, Rule::Numeric) => return false,
                    _ if dtype.is_complex() => table!(@bit complex),
                    _ if dtype.is_floating_point() => table!(@bit real),
                    _ => table!(@bit int),
                };
                kinds & kind != 0
            }
        }
    };
    (@bit int) => { 1u8 };
    (@bit real) => { 2u8 };
    (@bit complex) => { 4u8 };
}

table! {
    // Signs and rounding
    Neg "neg" Numeric (x) [int, real, complex]
    Conj "conj" Same (x) [complex]
    Abs "abs" Numeric (x) [int, real]
    Sign "sign" Same (x) [int, real]
    CopySign "copysign" Float (a, b) [real]
    Floor "floor" Numeric (x) [int, real]
    Ceil "ceil" Numeric (x) [int, real]
    Trunc "trunc" Numeric (x) [int, real]
    /// Halves go to the even neighbour.
    Round "round" Numeric (x) [int, real]

    // Arithmetic
    Add "add" Same (a, b) [int, real, complex]
    Sub "sub" Numeric (a, b) [int, real, complex]
    Mul "mul" Same (a, b) [int, real, complex]
    Div "div" Float (a, b) [real, complex]
    FloorDivide "floor_divide" Numeric (a, b) [int, real]
    TruncDivide "div" Numeric (a, b) [int, real]
    Remainder "remainder" Numeric (a, b) [int, real]
    Fmod "fmod" Numeric (a, b) [int, real]
    AddMul "addcmul" Same (a, b, c) [int, real, complex]
    Lerp "lerp" Same (a, b, w) [real, complex]
    SquaredError "mse_loss" Same (a, b) [real]
    /// Half the squared error up to `delta`, and from there on a line with the same slope.
    Huber "huber_loss" Same (a, b, delta) [real]
    /// Its derivative for `a`: the error, limited to `±delta`.
    HuberSlope "huber_loss_backward" Same (a, b, delta) [real]
    Maximum "maximum" Same (a, b) [int, real]
    Minimum "minimum" Same (a, b) [int, real]
    /// `Maximum` with a constant, which takes the whole gradient at a tie.
    ClampMin "clamp" Same (x, bound) [int, real]
    /// `Minimum` with a constant, which takes the whole gradient at a tie.
    ClampMax "clamp" Same (x, bound) [int, real]
    /// `ClampMin` and then `ClampMax`, for bounds that are not NaN.
    Clamp "clamp" Same (x, low, high) [real]
    /// NaN becomes `nan`, infinity `bound`, and minus infinity `-bound`.
    NanToNum "nan_to_num" Same (x, nan, bound) [real]

    // Powers and logarithms
    Pow "pow" Numeric (a, b) [int, real, complex]
    Sqrt "sqrt" Float (x) [real, complex]
    Rsqrt "rsqrt" Float (x) [real, complex]
    Hypot "hypot" Same (a, b) [real]
    Exp "exp" Float (x) [real, complex]
    Exp2 "exp2" Float (x) [real, complex]
    Expm1 "expm1" Float (x) [real, complex]
    Log "log" Float (x) [real, complex]
    Log2 "log2" Float (x) [real, complex]
    Log10 "log10" Float (x) [real, complex]
    Log1p "log1p" Float (x) [real, complex]
    LogAddExp "logaddexp" Float (a, b) [real]
    Xlogy "xlogy" Float (x, y) [real]
    Xlog1py "xlog1py" Float (x, y) [real]
    /// `x` times two to the power of the whole number `n`, rounded once.
    Ldexp "ldexp" Float (x, n) [real]
    /// The power of two that leaves a mantissa in `[0.5, 1)`; zero for zero, infinities and NaN.
    Exponent "frexp" Same (x) [real]

    // Trigonometric and hyperbolic functions
    Sin "sin" Float (x) [real, complex]
    Cos "cos" Float (x) [real, complex]
    Tan "tan" Float (x) [real, complex]
    Asin "asin" Float (x) [real, complex]
    Acos "acos" Float (x) [real, complex]
    Atan "atan" Float (x) [real, complex]
    Atan2 "atan2" Float (y, x) [real]
    Sinh "sinh" Float (x) [real, complex]
    Cosh "cosh" Float (x) [real, complex]
    Tanh "tanh" Float (x) [real, complex]
    Asinh "asinh" Float (x) [real, complex]
    Acosh "acosh" Float (x) [real, complex]
    Atanh "atanh" Float (x) [real, complex]

    // Special functions
    Erf "erf" Float (x) [real]
    Erfc "erfc" Float (x) [real]
    Erfcx "erfcx" Float (x) [real]
    Erfinv "erfinv" Float (x) [real]
    Ndtri "ndtri" Float (x) [real]
    LogNdtr "log_ndtr" Float (x) [real]
    Logit "logit" Float (x) [real]
    Entr "entr" Float (x) [real]
    Lgamma "lgamma" Float (x) [real]
    /// Order zero is the digamma function.
    Polygamma "polygamma" Float (x, order) [real]
    Igamma "igamma" Same (a, x) [real]
    Igammac "igammac" Same (a, x) [real]
    /// How `log x` must move with `a` for `igamma(a, x)` to stay as it is.
    GammaLogSlope "igamma_backward" Same (a, log_x) [real]
    I0 "i0" Float (x) [real]
    I0e "i0e" Float (x) [real]
    I1 "i1" Float (x) [real]
    I1e "i1e" Float (x) [real]

    // Activations
    Relu "relu" Numeric (x) [int, real]
    LeakyRelu "leaky_relu" Same (x, slope) [real]
    Elu "elu" Same (x, alpha) [real]
    Sigmoid "sigmoid" Float (x) [real, complex]
    Silu "silu" Same (x) [real]
    Softplus "softplus" Same (x) [real]
    LogSigmoid "logsigmoid" Same (x) [real]
    Gelu "gelu" Same (x) [real]
    GeluTanh "gelu" Same (x) [real]
    Relu6 "relu6" Same (x) [real]
    Hardsigmoid "hardsigmoid" Same (x) [real]
    Hardswish "hardswish" Same (x) [real]
    Mish "mish" Same (x) [real]

    // Derivatives in one pass, from the gradient `g` and the op's input `x` or output `y`.
    SquaredErrorBackward "mse_loss_backward" Same (g, a, b) [real]
    ClampMinBackward "clamp_backward" Same (g, y, bound) [real]
    ClampMaxBackward "clamp_backward" Same (g, y, bound) [real]
    /// The derivative for `a`. Equal infinities count as any other tie.
    LogAddExpBackward "logaddexp_backward" Same (g, a, b) [real]
    ReluBackward "relu_backward" Same (g, y) [real]
    LeakyReluBackward "leaky_relu_backward" Same (g, x, slope) [real]
    EluBackward "elu_backward" Same (g, x, alpha) [real]
    TanhBackward "tanh_backward" Same (g, y) [real, complex]
    SigmoidBackward "sigmoid_backward" Same (g, y) [real, complex]
    SiluBackward "silu_backward" Same (g, x) [real]
    GeluBackward "gelu_backward" Same (g, x) [real]
    GeluTanhBackward "gelu_backward" Same (g, x) [real]
    Relu6Backward "relu6_backward" Same (g, y) [real]
    HardsigmoidBackward "hardsigmoid_backward" Same (g, x) [real]
    HardswishBackward "hardswish_backward" Same (g, x) [real]
    MishBackward "mish_backward" Same (g, x) [real]

    // Integers and bits
    BitAnd "bitwise_and" Same (a, b) [int]
    BitOr "bitwise_or" Same (a, b) [int]
    BitXor "bitwise_xor" Same (a, b) [int]
    Shl "bitwise_left_shift" Numeric (x, n) [int]
    Shr "bitwise_right_shift" Numeric (x, n) [int]
    Gcd "gcd" Numeric (a, b) [int]
    Lcm "lcm" Numeric (a, b) [int]

    // Comparison and choice
    Eq "eq" Test (a, b) [int, real, complex]
    Ne "ne" Test (a, b) [int, real, complex]
    Lt "lt" Test (a, b) [int, real]
    Le "le" Test (a, b) [int, real]
    Gt "gt" Test (a, b) [int, real]
    Ge "ge" Test (a, b) [int, real]
    SignBit "signbit" Test (x) [int, real]
    Where "where" Select (c, a, b) [int, real, complex]
}
