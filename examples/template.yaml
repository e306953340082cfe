AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A support agent that keeps its conversations through the langgraph-dynamodb layer.

Parameters:
  StorageStack:
    Type: String
    Default: langgraph-dynamodb
    Description: The stack that exports the layer, the policy, the table and the bucket.
  LayerArn:
    Type: String
    Default: ""
    Description: A version of the layer. Empty imports the current one, which then cannot be replaced.
  BedrockModelId:
    Type: String
    Default: ""
    Description: A Bedrock model or inference profile; the layer then needs langchain-aws. Empty runs a script.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: The layer's architecture.
  PythonVersion:
    Type: String
    Default: "3.13"
    Description: The layer's Python version.

Conditions:
  ImportsLayer: !Equals [!Ref LayerArn, ""]
  OnBedrock: !Not [!Equals [!Ref BedrockModelId, ""]]

Resources:
  Agent:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: agent/
      Handler: app.handler
      Runtime: !Sub python${PythonVersion}
      Architectures: [!Ref Architecture]
      MemorySize: 1769
      Timeout: 60
      Layers:
        - !If
          - ImportsLayer
          - Fn::ImportValue: !Sub ${StorageStack}-LayerArn
          - !Ref LayerArn
      Policies:
        - Fn::ImportValue: !Sub ${StorageStack}-AgentPolicyArn
      Environment:
        Variables:
          LANGGRAPH_DYNAMODB_TABLE:
            Fn::ImportValue: !Sub ${StorageStack}-TableName
          LANGGRAPH_DYNAMODB_BUCKET:
            Fn::ImportValue: !Sub ${StorageStack}-BucketName
          LANGGRAPH_DYNAMODB_PREFIX:
            Fn::ImportValue: !Sub ${StorageStack}-Prefix
          BEDROCK_MODEL_ID: !Ref BedrockModelId

  BedrockAccess:
    Type: AWS::IAM::Policy
    Condition: OnBedrock
    Properties:
      PolicyName: bedrock
      Roles: [!Ref AgentRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: bedrock:InvokeModel
            Resource:
              # An inference profile calls its model in other regions, under an id without the prefix.
              - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/*
              - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${BedrockModelId}

Outputs:
  AgentName:
    Value: !Ref Agent
