# A CloudFormation template for aws.yaml: who may reach the machines, and what the head may do.
# NOT LAUNCHED on AWS itself. See "AWS" in docs/clusters.md.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  SshFrom:
    Type: String
    Description: The addresses that may use SSH, such as 203.0.113.7/32

Resources:
  Machines:  # in the region's default VPC
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: bdecf
      GroupDescription: SSH from the owner, and anything within the cluster
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  WithinCluster:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      IpProtocol: "-1"
      GroupId: {"Fn::GetAtt": [Machines, GroupId]}
      SourceSecurityGroupId: {"Fn::GetAtt": [Machines, GroupId]}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # It may not pass a role on, so the machines that it starts have no rights.
              - Effect: Allow
                Action: [ec2:Describe*, ec2:RunInstances]
                Resource: "*"
              - Effect: Allow
                Action: [ec2:CreateTags]
                Resource: "*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": bdecf}}
              - Effect: Allow  # for an account's first spot machine
                Action: [iam:CreateServiceLinkedRole]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: bdecf-head
      Roles: [{Ref: HeadRole}]
