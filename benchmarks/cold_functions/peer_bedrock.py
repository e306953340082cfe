from bedrock_agent import handler_on
from peer_storage import saver

handler = handler_on(saver)
