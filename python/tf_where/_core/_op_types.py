"""Groups of TensorFlow's op types, for the code that reads a traced graph."""


def named(names: str) -> frozenset[str]:
    """The set of the words in `names`."""
    return frozenset(names.split())


# Each element of the result comes from the same element of the only input.
UNARY = named("""
    Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e Bucketize Cast
    Ceil CheckNumerics FakeQuantWithMinMaxArgs PopulationCount
    ComplexAbs Conj Cos Cosh Digamma Elu EnsureShape Erf Erfc Erfinv Exp Expm1 Floor Identity Imag
    Inv Invert IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p LogicalNot Ndtri Neg PreventGradient
    Real Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softplus
    Softsign Sqrt Square StopGradient Tan Tanh TfWhere>IsNonzero ZerosLike
""")
# The same for several inputs, which broadcast by NumPy's rule.
BROADCASTING = named("""
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Equal FloorDiv FloorMod
    Greater GreaterEqual Igamma Igammac LeftShift Less LessEqual LogicalAnd LogicalOr Maximum
    Minimum Mod Mul MulNoNan NextAfter NotEqual Polygamma Pow RealDiv RightShift SelectV2
    SquaredDifference Sub TfWhere>SelectFirst TfWhere>SelectV2 TruncateDiv TruncateMod Xdivy
    Xlog1py Xlogy Zeta
""")
ELEMENTWISE = (
    UNARY
    | BROADCASTING
    | named("""
    AddN ApproximateEqual Betainc BiasAdd ClipByValue EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad
    ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad
""")
)

# The second input of these is the axes.
REDUCTIONS = named("All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod Sum")
# The third input of these is the axes.
MASKED_REDUCTIONS = named("TfWhere>MaskedArgReduce TfWhere>MaskedReduce TfWhere>MaskedReduceGrad")
SCANS = named("Cumprod Cumsum CumulativeLogsumexp")

# They read only the shape of their inputs.
SHAPE_QUERIES = named("Rank Shape ShapeN Size")
CALLS = named("PartitionedCall StatefulPartitionedCall")
VARIABLE_READS = named("ReadVariableOp ResourceGather ResourceGatherNd VariableShape")


def writes_a_variable(op_type: str) -> bool:
    """Whether the op itself does, and not a function that it calls."""
    return op_type.startswith(("Assign", "Resource", "Rng")) and op_type not in VARIABLE_READS


def may_write_a_variable(op_type: str) -> bool:
    """Whether the op does, or calls a function that has state."""
    is_call = op_type in ("Case", "If", "StatefulPartitionedCall", "While")
    return is_call or writes_a_variable(op_type)


def makes_values_to_size(op_type: str) -> bool:
    """Whether the op fills a tensor whose shape is one of its inputs."""
    return op_type == "Fill" or "Random" in op_type or "TruncatedNormal" in op_type


# How the names of ops start that take their weights whole.
WEIGHTED = tuple(
    named("""
        BatchMatMul BiasAdd Conv Depthwise Einsum MatMul TfWhere>Dense TfWhere>LinearCrossEntropy
        TfWhere>Norm TfWhere>QuantizedDense TfWhere>RoutedDense
    """)
)
