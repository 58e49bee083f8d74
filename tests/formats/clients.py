"""Each provider's own SDK, pointed at the stand-in."""


def openai_client(url):
    import openai

    return openai.OpenAI(base_url=f"{url}/v1", api_key="test", max_retries=0)


def anthropic_client(url):
    import anthropic

    return anthropic.Anthropic(base_url=url, api_key="test", max_retries=0, timeout=120)


def google_client(url):
    from google import genai

    return genai.Client(api_key="test", http_options={"base_url": url})


def bedrock_client(url):
    import boto3

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
