# Written by tools/generate_proto.py from onnx.proto. Do not edit.
"""The messages of ONNX's file format. Importing this imports protobuf, which is slow."""

from binascii import a2b_base64

from google.protobuf import descriptor_pool, message_factory

DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(
    a2b_base64(
        "Cgpvbm54LnByb3RvEghvcnRfY2ZmaSKxAgoKTW9kZWxQcm90bxISCgppcl92ZXJzaW9uGAEgASgDEhUKDXByb2R1"
        "Y2VyX25hbWUYAiABKAwSDgoGZG9tYWluGAQgASgMEhUKDW1vZGVsX3ZlcnNpb24YBSABKAMSEgoKZG9jX3N0cmlu"
        "ZxgGIAEoDBIjCgVncmFwaBgHIAEoCzIULm9ydF9jZmZpLkdyYXBoUHJvdG8SMgoMb3BzZXRfaW1wb3J0GAggAygL"
        "Mhwub3J0X2NmZmkuT3BlcmF0b3JTZXRJZFByb3RvEjgKDm1ldGFkYXRhX3Byb3BzGA4gAygLMiAub3J0X2NmZmku"
        "U3RyaW5nU3RyaW5nRW50cnlQcm90bxIqCglmdW5jdGlvbnMYGSADKAsyFy5vcnRfY2ZmaS5GdW5jdGlvblByb3Rv"
        "IjUKEk9wZXJhdG9yU2V0SWRQcm90bxIOCgZkb21haW4YASABKAkSDwoHdmVyc2lvbhgCIAEoAyI0ChZTdHJpbmdT"
        "dHJpbmdFbnRyeVByb3RvEgsKA2tleRgBIAEoDBINCgV2YWx1ZRgCIAEoDCK3AgoKR3JhcGhQcm90bxIhCgRub2Rl"
        "GAEgAygLMhMub3J0X2NmZmkuTm9kZVByb3RvEgwKBG5hbWUYAiABKAwSKgoLaW5pdGlhbGl6ZXIYBSADKAsyFS5v"
        "cnRfY2ZmaS5UZW5zb3JQcm90bxISCgpkb2Nfc3RyaW5nGAogASgMEicKBWlucHV0GAsgAygLMhgub3J0X2NmZmku"
        "VmFsdWVJbmZvUHJvdG8SKAoGb3V0cHV0GAwgAygLMhgub3J0X2NmZmkuVmFsdWVJbmZvUHJvdG8SLAoKdmFsdWVf"
        "aW5mbxgNIAMoCzIYLm9ydF9jZmZpLlZhbHVlSW5mb1Byb3RvEjcKEnNwYXJzZV9pbml0aWFsaXplchgPIAMoCzIb"
        "Lm9ydF9jZmZpLlNwYXJzZVRlbnNvclByb3RvIqkCCg1GdW5jdGlvblByb3RvEgwKBG5hbWUYASABKAkSDQoFaW5w"
        "dXQYBCADKAwSDgoGb3V0cHV0GAUgAygMEhEKCWF0dHJpYnV0ZRgGIAMoCRIhCgRub2RlGAcgAygLMhMub3J0X2Nm"
        "ZmkuTm9kZVByb3RvEjIKDG9wc2V0X2ltcG9ydBgJIAMoCzIcLm9ydF9jZmZpLk9wZXJhdG9yU2V0SWRQcm90bxIO"
        "CgZkb21haW4YCiABKAkSMQoPYXR0cmlidXRlX3Byb3RvGAsgAygLMhgub3J0X2NmZmkuQXR0cmlidXRlUHJvdG8S"
        "LAoKdmFsdWVfaW5mbxgMIAMoCzIYLm9ydF9jZmZpLlZhbHVlSW5mb1Byb3RvEhAKCG92ZXJsb2FkGA0gASgJIpgB"
        "CglOb2RlUHJvdG8SDQoFaW5wdXQYASADKAwSDgoGb3V0cHV0GAIgAygMEgwKBG5hbWUYAyABKAwSDwoHb3BfdHlw"
        "ZRgEIAEoCRIrCglhdHRyaWJ1dGUYBSADKAsyGC5vcnRfY2ZmaS5BdHRyaWJ1dGVQcm90bxIOCgZkb21haW4YByAB"
        "KAkSEAoIb3ZlcmxvYWQYCCABKAkipwQKDkF0dHJpYnV0ZVByb3RvEgwKBG5hbWUYASABKAkSCQoBZhgCIAEoAhIJ"
        "CgFpGAMgASgDEgkKAXMYBCABKAwSIAoBdBgFIAEoCzIVLm9ydF9jZmZpLlRlbnNvclByb3RvEh8KAWcYBiABKAsy"
        "FC5vcnRfY2ZmaS5HcmFwaFByb3RvEg4KBmZsb2F0cxgHIAMoAhIMCgRpbnRzGAggAygDEg8KB3N0cmluZ3MYCSAD"
        "KAwSJgoHdGVuc29ycxgKIAMoCzIVLm9ydF9jZmZpLlRlbnNvclByb3RvEiQKBmdyYXBocxgLIAMoCzIULm9ydF9j"
        "ZmZpLkdyYXBoUHJvdG8SNAoEdHlwZRgUIAEoDjImLm9ydF9jZmZpLkF0dHJpYnV0ZVByb3RvLkF0dHJpYnV0ZVR5"
        "cGUSFQoNcmVmX2F0dHJfbmFtZRgVIAEoCRIyCg1zcGFyc2VfdGVuc29yGBYgASgLMhsub3J0X2NmZmkuU3BhcnNl"
        "VGVuc29yUHJvdG8ipAEKDUF0dHJpYnV0ZVR5cGUSDQoJVU5ERUZJTkVEEAASCQoFRkxPQVQQARIHCgNJTlQQAhIK"
        "CgZTVFJJTkcQAxIKCgZURU5TT1IQBBIJCgVHUkFQSBAFEgoKBkZMT0FUUxAGEggKBElOVFMQBxILCgdTVFJJTkdT"
        "EAgSCwoHVEVOU09SUxAJEgoKBkdSQVBIUxAKEhEKDVNQQVJTRV9URU5TT1IQCyLcAgoLVGVuc29yUHJvdG8SDAoE"
        "ZGltcxgBIAMoAxIRCglkYXRhX3R5cGUYAiABKAUSFgoKZmxvYXRfZGF0YRgEIAMoAkICEAESFgoKaW50MzJfZGF0"
        "YRgFIAMoBUICEAESEwoLc3RyaW5nX2RhdGEYBiADKAwSFgoKaW50NjRfZGF0YRgHIAMoA0ICEAESDAoEbmFtZRgI"
        "IAEoDBIQCghyYXdfZGF0YRgJIAEoDBI3Cg1leHRlcm5hbF9kYXRhGA0gAygLMiAub3J0X2NmZmkuU3RyaW5nU3Ry"
        "aW5nRW50cnlQcm90bxI5Cg1kYXRhX2xvY2F0aW9uGA4gASgOMiIub3J0X2NmZmkuVGVuc29yUHJvdG8uRGF0YUxv"
        "Y2F0aW9uEhAKB29taXR0ZWQY0A8gAygMIikKDERhdGFMb2NhdGlvbhILCgdERUZBVUxUEAASDAoIRVhURVJOQUwQ"
        "ASJwChFTcGFyc2VUZW5zb3JQcm90bxIlCgZ2YWx1ZXMYASABKAsyFS5vcnRfY2ZmaS5UZW5zb3JQcm90bxImCgdp"
        "bmRpY2VzGAIgASgLMhUub3J0X2NmZmkuVGVuc29yUHJvdG8SDAoEZGltcxgDIAMoAyJBCg5WYWx1ZUluZm9Qcm90"
        "bxIMCgRuYW1lGAEgASgMEiEKBHR5cGUYAiABKAsyEy5vcnRfY2ZmaS5UeXBlUHJvdG8ijAQKCVR5cGVQcm90bxIx"
        "Cgt0ZW5zb3JfdHlwZRgBIAEoCzIaLm9ydF9jZmZpLlR5cGVQcm90by5UZW5zb3JIABI2Cg1zZXF1ZW5jZV90eXBl"
        "GAQgASgLMh0ub3J0X2NmZmkuVHlwZVByb3RvLkNvbnRhaW5lckgAEisKCG1hcF90eXBlGAUgASgLMhcub3J0X2Nm"
        "ZmkuVHlwZVByb3RvLk1hcEgAEjgKEnNwYXJzZV90ZW5zb3JfdHlwZRgIIAEoCzIaLm9ydF9jZmZpLlR5cGVQcm90"
        "by5UZW5zb3JIABI2Cg1vcHRpb25hbF90eXBlGAkgASgLMh0ub3J0X2NmZmkuVHlwZVByb3RvLkNvbnRhaW5lckgA"
        "GlcKBlRlbnNvchIbCgllbGVtX3R5cGUYASABKAVSCGVsZW1UeXBlEjAKBXNoYXBlGAIgASgLMhoub3J0X2NmZmku"
        "VGVuc29yU2hhcGVQcm90b1IFc2hhcGUaPQoJQ29udGFpbmVyEjAKCWVsZW1fdHlwZRgBIAEoCzITLm9ydF9jZmZp"
        "LlR5cGVQcm90b1IIZWxlbVR5cGUaVAoDTWFwEhkKCGtleV90eXBlGAEgASgFUgdrZXlUeXBlEjIKCnZhbHVlX3R5"
        "cGUYAiABKAsyEy5vcnRfY2ZmaS5UeXBlUHJvdG9SCXZhbHVlVHlwZUIHCgV2YWx1ZSKZAQoQVGVuc29yU2hhcGVQ"
        "cm90bxIxCgNkaW0YASADKAsyJC5vcnRfY2ZmaS5UZW5zb3JTaGFwZVByb3RvLkRpbWVuc2lvbhpSCglEaW1lbnNp"
        "b24SHQoJZGltX3ZhbHVlGAEgASgDSABSCGRpbVZhbHVlEh0KCWRpbV9wYXJhbRgCIAEoDEgAUghkaW1QYXJhbUIH"
        "CgV2YWx1ZQ=="
    )
)
_messages = DESCRIPTOR.message_types_by_name

ModelProto = message_factory.GetMessageClass(_messages["ModelProto"])
OperatorSetIdProto = message_factory.GetMessageClass(_messages["OperatorSetIdProto"])
StringStringEntryProto = message_factory.GetMessageClass(_messages["StringStringEntryProto"])
GraphProto = message_factory.GetMessageClass(_messages["GraphProto"])
FunctionProto = message_factory.GetMessageClass(_messages["FunctionProto"])
NodeProto = message_factory.GetMessageClass(_messages["NodeProto"])
AttributeProto = message_factory.GetMessageClass(_messages["AttributeProto"])
TensorProto = message_factory.GetMessageClass(_messages["TensorProto"])
SparseTensorProto = message_factory.GetMessageClass(_messages["SparseTensorProto"])
ValueInfoProto = message_factory.GetMessageClass(_messages["ValueInfoProto"])
TypeProto = message_factory.GetMessageClass(_messages["TypeProto"])
TensorShapeProto = message_factory.GetMessageClass(_messages["TensorShapeProto"])
