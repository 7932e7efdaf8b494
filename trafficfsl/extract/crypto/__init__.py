"""Standard hashes and ciphers as kernels. They guard no secret: anyone can derive these keys.

A library call for each flow would cost several times what the rest of the flow does.
"""
