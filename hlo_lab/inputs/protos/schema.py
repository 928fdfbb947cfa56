"""The names, numbers and types of the fields that a module or a snapshot can have.

A test compares them with the descriptors inside the installed jaxlib.
"""

import re
from typing import NamedTuple

# A message, then `name=number:type` for each field. With no type it is an int64.
_MESSAGES = """
HloSnapshot hlo=1:HloProto arguments=2:Literal result=3:Literal execution_platform=4:bytes
HloProto hlo_module=1:HloModule
HloModule name=1:bytes entry_computation_name=2:bytes computations=3:HloComputation
    host_program_shape=4:ProgramShape id=5 entry_computation_id=6 schedule=7:HloSchedule
    input_output_alias=8:HloInputOutputAlias cross_program_prefetches=10:CrossProgramPrefetch
    is_dynamic=11:bool spmd_output_sharding=12:OpSharding spmd_parameters_shardings=14:OpSharding
    device_assignment=15:DeviceAssignment use_auto_spmd_partitioning=16:bool
    stack_frame_index=17:StackFrameIndex
    buffer_donor=18:HloBufferDonor frontend_attributes=19:FrontendAttributes device_type=21:bytes
    payloads=22:bytes pjrt_id=23 backend_config=25:bytes
HloComputation name=1:bytes instructions=2:HloInstruction program_shape=4:ProgramShape id=5
    root_id=6 is_fusion_computation=7:bool execution_thread=8:bytes backend_config=9:bytes
HloInstruction name=1:bytes opcode=2:bytes shape=3:Shape metadata=7:OpMetadata literal=8:Literal
    parameter_number=9 fusion_kind=11:bytes tuple_index=13 dimensions=14 window=15:Window
    convolution_dimension_numbers=16:ConvolutionDimensionNumbers slice_dimensions=17:SliceDimensions
    exponent_bits=18 mantissa_bits=19 dynamic_slice_sizes=20 padding_config=21:PaddingConfig
    outfeed_config=22:bytes distribution=23:RandomDistribution epsilon=24:float feature_index=25
    channel_id=26 infeed_config=27:bytes custom_call_target=28:bytes outfeed_shape=29:Shape
    dot_dimension_numbers=30:DotDimensionNumbers fft_type=31:FftType fft_length=32
    gather_dimension_numbers=33:GatherDimensionNumbers gather_slice_sizes=34 id=35 operand_ids=36
    control_predecessor_ids=37 called_computation_ids=38 sharding=40:OpSharding
    backend_config=43:bytes all_reduce_id=45 is_host_transfer=47:bool
    scatter_dimension_numbers=48:ScatterDimensionNumbers replica_groups=49:ReplicaGroup
    feature_group_count=50 precision_config=51:PrecisionConfig source_target_pairs=52:SourceTarget
    custom_call_opaque=53:bytes domain_entry_sharding=54:OpSharding
    domain_exit_sharding=55:OpSharding constrain_layout=56:bool operand_shapes_with_layout=57:Shape
    batch_group_count=58 triangular_solve_options=59:TriangularSolveOptions is_stable=60:bool
    parameter_replication=61:ParameterReplication cholesky_options=62:CholeskyOptions
    comparison_direction=63:bytes custom_call_has_side_effect=65:bool delta=66
    indices_are_sorted=67:bool frontend_attributes=68:FrontendAttributes unique_indices=69:bool
    rng_algorithm=70:RandomAlgorithm use_global_device_ids=71:bool comparison_type=72:bytes
    is_cross_program_prefetch=73:bool output_operand_aliasing=74:OutputOperandAliasing
    padding_type=75:PaddingType custom_call_schedule=76:CustomCallSchedule
    custom_call_api_version=77:CustomCallApiVersion async_execution_thread=79:bytes
    cross_program_prefetch_index=80 k=81 largest=85:bool
    collective_device_list=87:CollectiveDeviceList is_composite=89:bool
    ragged_dot_dimension_numbers=90:RaggedDotDimensionNumbers result_accuracy=91:ResultAccuracy
    iota_collective_device_list=92:IotaReplicaGroupList
    mesh_axes_replica_group_list=93:MeshAxesReplicaGroupList is_reverse=94:bool num_carries=95
    is_associative=96:TriState conv_kind=97:ConvolutionKind sparsity_config=98:SparsityConfig
    backend_config_payload=99:Payload has_dynamic_root=100:bool
    block_scaling_config=101:BlockScalingConfig comparison_order=102:bytes
    shuffle_mode=103:ShuffleMode
Shape element_type=2:PrimitiveType dimensions=3 tuple_shapes=4:Shape layout=5:Layout
    is_dynamic_dimension=6:bool
Layout minor_to_major=1 tiles=6:Tile element_size_in_bits=7 memory_space=8
    dim_level_types=9:DimLevelType physical_shape=10:Shape index_primitive_type=11:PrimitiveType
    pointer_primitive_type=12:PrimitiveType dim_unique=13:bool dim_ordered=14:bool
    dynamic_shape_metadata_prefix_bytes=15 tail_padding_alignment_in_elements=16
    split_configs=17:SplitConfig
Tile dimensions=1
SplitConfig dimension=1 split_indices=2
OpMetadata op_type=1:bytes op_name=2:bytes source_file=3:bytes source_line=4
    size_of_generated_code_in_bytes=8 size_of_memory_working_set_in_bytes=9
    deduplicated_name=12:bytes stack_frame_id=15 scheduling_name=16:bytes source_end_line=17
    source_column=18 source_end_column=19 metadata_payload=20:Payload
    scheduler_cost_us=21:float scheduler_cost_source=22:bytes
Payload value=1:bytes id=2
Literal shape=1:Shape preds=2:bool u8s=3:bytes s32s=4 s64s=5 u32s=6 u64s=7:uint64 f32s=8:float
    f64s=9:double tuple_literals=10:Literal f16s=11:bytes c64s=12:float bf16s=13:bytes
    sparse_indices=14 s8s=15:bytes u16s=16:bytes s16s=17:bytes c128s=18:double f8e5m2s=19:bytes
    f8e4m3fns=20:bytes s4s=21:bytes u4s=22:bytes f8e4m3b11fnuzs=23:bytes f8e5m2fnuzs=24:bytes
    f8e4m3fnuzs=25:bytes s2s=26:bytes u2s=27:bytes f8e4m3s=28:bytes f8e3m4s=29:bytes s1s=30:bytes
    u1s=31:bytes f4e2m1fns=32:bytes f8e8m0fnus=33:bytes dynamic_sizes=34 f6e3m2fns=35:bytes
    f6e2m3fns=36:bytes f8e5m3fnus=37:bytes
Window dimensions=1:WindowDimension
WindowDimension size=1 stride=2 padding_low=3 padding_high=4 window_dilation=5 base_dilation=6
    window_reversal=7:bool
ConvolutionDimensionNumbers kernel_input_feature_dimension=3 kernel_output_feature_dimension=4
    kernel_spatial_dimensions=6 input_batch_dimension=7 input_feature_dimension=8
    output_batch_dimension=9 output_feature_dimension=10 input_spatial_dimensions=11
    output_spatial_dimensions=12
SliceDimensions start=1 limit=2 stride=3
PaddingConfig dimensions=1:PaddingConfigDimension
PaddingConfigDimension edge_padding_low=1 edge_padding_high=2 interior_padding=3
DotDimensionNumbers lhs_contracting_dimensions=1 rhs_contracting_dimensions=2 lhs_batch_dimensions=3
    rhs_batch_dimensions=4
RaggedDotDimensionNumbers dot_dimension_numbers=1:DotDimensionNumbers lhs_ragged_dimensions=2
    rhs_group_dimensions=3
GatherDimensionNumbers offset_dims=1 collapsed_slice_dims=2 start_index_map=3 index_vector_dim=4
    operand_batching_dims=5 start_indices_batching_dims=6
OpSharding type=1:ShardingType tile_shape=2:Shape tile_assignment_dimensions=3
    tile_assignment_devices=4 tuple_shardings=5:OpSharding replicate_on_last_tile_dim=6:bool
    metadata=7:OpMetadata last_tile_dims=8:ShardingType iota_reshape_dims=9 iota_transpose_perm=10
    is_shard_group=11:bool shard_group_id=12 shard_group_type=13:ShardGroupType
    named_sharding=14:NamedSharding
NamedSharding mesh=2:Mesh dim_shardings=3:DimensionSharding replicated_axes=4:AxisRef
    unreduced_axes=5:AxisRef metadata=6:OpMetadata manual_axes=7:AxisRef reduction_op=8:ReductionOp
Mesh axes=1:MeshAxis device_ids=2 iota_transform=3:IotaTransform
MeshAxis name=1:bytes size=2
IotaTransform reshape_dims=1 transpose_perm=2
DimensionSharding axes=1:AxisRef is_closed=2:bool
AxisRef mesh_axis_index=1 sub_axis_info=2:SubAxis
SubAxis pre_size=1 size=2
ReplicaGroup replica_ids=1
ScatterDimensionNumbers update_window_dims=1 inserted_window_dims=2 scatter_dims_to_operand_dims=3
    index_vector_dim=4 input_batching_dims=5 scatter_indices_batching_dims=6
PrecisionConfig operand_precision=1:Precision algorithm=2:Algorithm
SourceTarget source=1 target=2
TriangularSolveOptions left_side=1:bool lower=2:bool unit_diagonal=3:bool transpose_a=4:Transpose
CholeskyOptions lower=1:bool
ParameterReplication replicated_at_leaf_buffers=1:bool
OutputOperandAliasing output_shape_index=1 operand_index=2 operand_shape_index=3
FrontendAttributes map=1:MapEntry
MapEntry key=1:bytes value=2:bytes
CollectiveDeviceList replica_groups=1:ReplicaGroup iota_replica_group_list=2:IotaReplicaGroupList
IotaReplicaGroupList num_replica_groups=1 num_devices_per_group=2 iota_reshape_dims=3
    iota_transpose_perm=4
MeshAxesReplicaGroupList mesh=1:Mesh axes=2:AxisRef
ResultAccuracy mode=1:AccuracyMode tolerance=2:Tolerance
Tolerance atol=1:double rtol=2:double ulps=3
SparsityConfig lhs=1:TensorSparsityConfig rhs=2:TensorSparsityConfig
TensorSparsityConfig num_non_zero=1 block_size=2 dimension=3 stride=4 idx=5
BlockScalingConfig lhs=1:TensorBlockScalingConfig rhs=2:TensorBlockScalingConfig
TensorBlockScalingConfig scale_idx=1 zero_idx=2 strides=3 steps=4 block_sizes=5
    scale_subdimensions=6:ScaleSubdimensions
ScaleSubdimensions dimensions=1
ShuffleMode rotate=1:Rotate
Rotate shifts=1
ProgramShape parameters=1:Shape result=2:Shape parameter_names=3:bytes
DeviceAssignment replica_count=1 computation_count=2 computation_devices=3:ComputationDevice
ComputationDevice replica_device_ids=1
HloSchedule sequences=1:SequencesEntry
SequencesEntry key=1 value=2:InstructionSequence
InstructionSequence instruction_ids=1
HloInputOutputAlias entries=1:AliasEntry
AliasEntry output_shape_index=1 parameter_number=2 parameter_shape_index=3 kind=4:AliasKind
HloBufferDonor entries=1:BufferDonorEntry
BufferDonorEntry parameter_number=1 parameter_shape_index=2
CrossProgramPrefetch parameter=1 index=2 offset=3
StackFrameIndex file_names=1:bytes function_names=2:bytes file_locations=3:FileLocation
    stack_frames=4:StackFrame
FileLocation file_name_id=1 function_name_id=2 line=3 column=4 end_line=5 end_column=6
StackFrame file_location_id=1 parent_frame_id=2
HloUnoptimizedSnapshot hlo_module=1:HloModule partitions=2:HloInputs version=3
HloInputs arguments=1:Literal arguments_descriptors=2:LiteralDescriptor
LiteralDescriptor version=1 argument_size_bytes=2:uint64
"""
_ENUMS = """
PrimitiveType PRIMITIVE_TYPE_INVALID=0 PRED=1 S8=2 S16=3 S32=4 S64=5 U8=6 U16=7 U32=8 U64=9 F16=10
    F32=11 F64=12 TUPLE=13 OPAQUE_TYPE=14 C64=15 BF16=16 TOKEN=17 C128=18 F8E5M2=19 F8E4M3FN=20
    S4=21 U4=22 F8E4M3B11FNUZ=23 F8E5M2FNUZ=24 F8E4M3FNUZ=25 S2=26 U2=27 F8E4M3=28 F8E3M4=29 S1=30
    U1=31 F4E2M1FN=32 F8E8M0FNU=33 BUFFER=34 F6E3M2FN=35 F6E2M3FN=36 F8E5M3FNU=37
DimLevelType DIM_DENSE=0 DIM_COMPRESSED=1 DIM_SINGLETON=2 DIM_LOOSE_COMPRESSED=3
RandomDistribution RNG_INVALID=0 RNG_UNIFORM=1 RNG_NORMAL=2
FftType FFT=0 IFFT=1 RFFT=2 IRFFT=3
ShardingType REPLICATED=0 MAXIMAL=1 TUPLE=2 OTHER=3 MANUAL=4 UNKNOWN=5 UNREDUCED=6
ShardGroupType AS=0 LIKE=1
ReductionOp SUM=0 MAX=1 MIN=2
Precision DEFAULT=0 HIGH=1 HIGHEST=2
Algorithm ALG_UNSET=0 ALG_DOT_ANY_F8_ANY_F8_F32=1 ALG_DOT_ANY_F8_ANY_F8_F32_FAST_ACCUM=2
    ALG_DOT_F16_F16_F16=3 ALG_DOT_F16_F16_F32=4 ALG_DOT_BF16_BF16_BF16=5 ALG_DOT_BF16_BF16_F32=6
    ALG_DOT_BF16_BF16_F32_X3=7 ALG_DOT_BF16_BF16_F32_X6=8 ALG_DOT_TF32_TF32_F32=9
    ALG_DOT_TF32_TF32_F32_X3=10 ALG_DOT_F32_F32_F32=11 ALG_DOT_F64_F64_F64=12
    ALG_DOT_BF16_BF16_F32_X9=13 ALG_DOT_BF16_BF16_FP8X3=14 ALG_DOT_BF16_BF16_FP8X4=15
Transpose TRANSPOSE_INVALID=0 NO_TRANSPOSE=1 TRANSPOSE=2 ADJOINT=3
CustomCallSchedule SCHEDULE_NONE=0 SCHEDULE_LATEST=1 SCHEDULE_EARLIEST=2
RandomAlgorithm RNG_DEFAULT=0 RNG_THREE_FRY=1 RNG_PHILOX=2
PaddingType PADDING_INVALID=0 PADDING_VALID=1 PADDING_SAME=2
CustomCallApiVersion API_VERSION_UNSPECIFIED=0 API_VERSION_ORIGINAL=1 API_VERSION_STATUS_RETURNING=2
    API_VERSION_STATUS_RETURNING_UNIFIED=3 API_VERSION_TYPED_FFI=4
AccuracyMode DEFAULT=0 HIGHEST=1
TriState TRI_STATE_UNSPECIFIED=0 TRI_STATE_TRUE=1 TRI_STATE_FALSE=2
ConvolutionKind CONVOLUTION_KIND_UNSET=0 CONVOLUTION_KIND_FPROP=1 CONVOLUTION_KIND_DGRAD=2
    CONVOLUTION_KIND_WGRAD=3
AliasKind UNDEFINED_ALIAS=0 MAY_ALIAS=1 MUST_ALIAS=2
"""

RENAMED = {
    ("HloModule", "program_shape"): "host_program_shape",
    ("HloInstruction", "custom_call_output_operand_aliasing"): "output_operand_aliasing",
}
UNUSED = frozenset(
    {"buffer_assignment", "debug_attributes", "original_value"}
    | {"original_value_recovery_table", "profile_info", "profile_type", "statistics_viz"}
    | {"async_group_id", "creation_pass_id", "format", "logical_creation_pass_id"}
    | {"max_sparse_elements", "preserve_layout"}
)
"""Fields, of today or retired, that have no bearing on what a module computes."""


class Field(NamedTuple):
    """A field of a message. Its type is a message, an enum or one of protobuf's scalars."""

    number: int
    type: str


def _entries(table: str) -> dict[str, list[tuple[str, str, str]]]:
    blocks = re.split(r"\n(?=\S)", table.strip())
    return {block.split()[0]: re.findall(r"(\w+)=(\d+):?(\w*)", block) for block in blocks}


MESSAGES = {
    message: {name: Field(int(number), kind or "int64") for name, number, kind in entries}
    for message, entries in _entries(_MESSAGES).items()
}
ENUMS = {
    enum: {name: int(number) for name, number, _ in entries}
    for enum, entries in _entries(_ENUMS).items()
}
