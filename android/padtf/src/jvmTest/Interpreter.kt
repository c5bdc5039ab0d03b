package org.tensorflow.lite

import java.nio.ByteBuffer
import java.util.Base64

class Tensor(private val bytes: Int) {
    fun numBytes() = bytes
}

/**
 * A proxy for LiteRT's class on a desktop JVM. It forwards every call, over stdout and stdin, to
 * tests/android/test_android.py, which runs the real model on LiteRT for Python.
 */
class Interpreter(model: ByteBuffer, @Suppress("UNUSED_PARAMETER") options: Options) : AutoCloseable {
    class Options {
        fun setNumThreads(@Suppress("UNUSED_PARAMETER") threads: Int) = this
    }

    init {
        sendRequest("load_model", encodeBase64(model))
    }

    fun getSignatureInputs(key: String) = sendRequest("list_inputs", key).split(" ").toTypedArray()

    fun getSignatureOutputs(key: String) = sendRequest("list_outputs", key).split(" ").toTypedArray()

    fun getOutputTensorFromSignature(name: String, key: String) =
        Tensor(sendRequest("get_output_size", key, name).toInt())

    fun getInputIndex(name: String) = sendRequest("get_input_index", name).toInt()

    fun resizeInput(index: Int, shape: IntArray) {
        sendRequest("resize_input", "$index", shape.joinToString(" "))
    }

    /** LiteRT keys output buffers by tensor index, so if two outputs share a tensor, only the last is filled. */
    fun runSignature(inputs: Map<String, Any>, outputs: Map<String, Any>, key: String) {
        inputs.forEach { (name, buffer) -> sendRequest("set_input", key, name, encodeBase64(buffer as ByteBuffer)) }
        sendRequest("invoke")
        outputs.mapKeys { sendRequest("get_output_index", key, it.key) }.forEach { (tensor, buffer) ->
            (buffer as ByteBuffer).put(Base64.getDecoder().decode(sendRequest("get_tensor", tensor)))
        }
    }

    override fun close() = Unit

    private fun encodeBase64(buffer: ByteBuffer): String {
        check(buffer.isDirect)
        return Base64.getEncoder().encodeToString(ByteArray(buffer.capacity()).also { buffer.duplicate().get(it) })
    }

    private fun sendRequest(vararg tokens: String): String {
        println(tokens.joinToString(" "))
        return readln()
    }
}
